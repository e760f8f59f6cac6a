//! Asks discovery whether a resource is installed, since a 404 may also come from a proxy or a server that is starting.

use kube::Client;

/// Whether the API server lists the resource under any of these versions of its group.
pub(crate) async fn is_installed(
    client: &Client,
    group: &str,
    versions: &[&str],
    plural: &str,
) -> kube::Result<bool> {
    if group.is_empty() {
        return Ok(true);
    }
    let groups = client.list_api_groups().await?.groups;
    let served = groups.into_iter().filter(|it| it.name == group).flat_map(|it| it.versions);
    for version in served.filter(|it| versions.contains(&it.version.as_str())).collect::<Vec<_>>() {
        let resources = client.list_api_group_resources(&version.group_version).await?.resources;
        if resources.iter().any(|resource| resource.name == plural) {
            return Ok(true);
        }
    }
    Ok(false)
}
