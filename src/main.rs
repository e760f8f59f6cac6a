#[tokio::main]
async fn main() -> anyhow::Result<()> {
    berth::cli::run().await
}
