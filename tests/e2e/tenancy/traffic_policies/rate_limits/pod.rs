//! Runs the containers of the chart's rate limit pod on the bed's own address, as a kubelet would.

use std::{fs, path::Path, process::Command, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_testbed::{Bed, Process, Value, ensure, eventually, program};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

pub(super) const ADDRESS: &str = "10.88.0.1:18001";
const KEY: &str = "berth-system/berth-rate-limit";
const VALKEY: &str = "127.0.0.1:6379";

pub(super) struct Pod<'a> {
    bed: &'a Bed,
    spec: Value,
    pub processes: Vec<Arc<Process>>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl<'a> Pod<'a> {
    pub(super) async fn start(bed: &'a Bed, helm: &[&str]) -> Self {
        bed.apply_chart(&["Deployment", "ConfigMap"], helm).await;
        let flags = bed.get("Deployment", "berth-system/berth").await["spec"].to_string();
        assert!(
            flags.contains("--rate-limit-service=berth-rate-limit.berth-system.svc.cluster.local.:18001")
        );
        let root = bed.directory().join("pod");
        let write = |dir: &str, name: &str, content: &[u8]| {
            fs::create_dir_all(root.join(dir)).unwrap();
            fs::write(root.join(dir).join(name), content).unwrap();
        };
        for (name, text) in bed.get("ConfigMap", KEY).await["data"].as_object().unwrap() {
            write("data/ratelimit/config", name, text.as_str().unwrap().as_bytes());
        }
        for (name, text) in bed.until("Secret", KEY, "to exist", |_| true).await["data"].as_object().unwrap()
        {
            write("credentials", name, &BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap());
        }
        let spec = bed.get("Deployment", KEY).await["spec"]["template"]["spec"].take();
        let mut pod = Self { bed, spec, processes: Vec::new() };
        pod.run().await;
        pod
    }

    pub(super) async fn run(&mut self) {
        let root = self.bed.directory().join("pod");
        let localize = |text: &Value| {
            let text = text.as_str().unwrap();
            let in_root = |text: &str, path| text.replace(path, &format!("{}{path}", root.display()));
            in_root(&in_root(text, "/data"), "/credentials")
        };
        let containers = items(&self.spec["initContainers"]).chain(items(&self.spec["containers"]));
        for (container, port) in containers.zip([VALKEY, "127.0.0.1:8081", ADDRESS]) {
            let mut command = match container["command"][0].as_str() {
                Some(path) => Command::new(program(Path::new(path).file_name().unwrap().to_str().unwrap())),
                None => self.bed.berth(),
            };
            command.current_dir(&root).args(items(&container["args"]).map(localize));
            command.envs(items(&container["env"]).map(|it| (localize(&it["name"]), localize(&it["value"]))));
            self.processes.push(self.bed.start(container["name"].as_str().unwrap(), &mut command));
            eventually(&format!("{port} to open"), async || Ok(TcpStream::connect(port).await?)).await;
        }
    }

    pub(super) fn kill(&mut self) {
        self.processes.drain(..).rev().for_each(|process| process.kill());
    }

    /// The keys that a namespace has in the store.
    pub(super) async fn keys(&self, namespace: &str) -> Vec<String> {
        eventually("Valkey's keys", async || {
            let (mut stream, mut answer) = (TcpStream::connect(VALKEY).await?, String::new());
            stream.write_all(format!("KEYS berth_*_{namespace}:*\r\nQUIT\r\n").as_bytes()).await?;
            stream.read_to_string(&mut answer).await?;
            ensure!(answer.ends_with("+OK\r\n"), "{answer}");
            Ok(answer.lines().filter(|line| line.starts_with("berth_")).map(String::from).collect())
        })
        .await
    }
}
