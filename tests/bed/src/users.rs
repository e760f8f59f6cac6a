//! Users who have only the rights of one namespace.

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::{Bed, Objects, eventually, wait::must};

const RBAC: &str = "rbac.authorization.k8s.io";

impl Bed {
    /// Creates a namespace, and returns the cluster as its `admin` sees it. The user is named as the namespace is.
    pub async fn namespace_admin(&self, namespace: &str) -> Objects {
        // No controller manager aggregates the roles here.
        let mut rules = Vec::new();
        for role in ["admin", "edit", "view"] {
            let parts = must(self.select("ClusterRole", &format!("{RBAC}/aggregate-to-{role}%3Dtrue")).await);
            rules.extend(parts.iter().filter_map(|part| part["rules"].as_array()).flatten().cloned());
        }
        let (api_version, metadata) =
            (format!("{RBAC}/v1"), json!({"namespace": namespace, "name": "admin"}));
        let rules = Value::Array(rules);
        self.apply(json!({"apiVersion": api_version, "kind": "Role", "metadata": metadata, "rules": rules}))
            .await;
        self.apply(json!({
            "apiVersion": api_version, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "admin"},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": namespace}],
        }))
        .await;

        let kubeconfig = Kubeconfig::read_from(self.kubeconfig()).expect("the bed wrote it");
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let mut config = config.expect("the bed wrote it");
        (config.default_retry, config.proxy_url) = (false, None);
        config.auth_info.impersonate = Some(namespace.to_owned());
        let user = Objects::within(config.try_into().expect("a client"), namespace);
        let role = format!("{namespace}/admin");
        eventually(&format!("the rights of {namespace}"), async || user.try_get("Role", &role).await).await;
        user
    }
}
