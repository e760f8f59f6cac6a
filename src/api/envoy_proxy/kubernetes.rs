//! The schema of `EnvoyProxy.spec.provider.kubernetes`.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSetUpdateStrategy, DeploymentStrategy},
        autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec},
        core::v1::{
            Affinity, Container, EnvVar, LocalObjectReference, PodSecurityContext, ResourceRequirements,
            SecurityContext, Toleration, TopologySpreadConstraint, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use serde_json::{Map, Value};

words!(ServiceType { LoadBalancer, ClusterIP, NodePort });
words!(TrafficPolicy { Cluster, Local });
words!(IpFamily { IPv4, IPv6 });
words!(IpFamilyPolicy { SingleStack, PreferDualStack, RequireDualStack });
words!(PatchType { StrategicMerge, JSONMerge });

section! {
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "!(has(self.envoyDeployment) && has(self.envoyDaemonSet))",
            "message": "set envoyDeployment or envoyDaemonSet, not both",
        },
        {
            "rule": "!(has(self.envoyHpa) && has(self.envoyDaemonSet))",
            "message": "envoyHpa scales a Deployment, so it cannot be set with envoyDaemonSet",
        },
    ]))]
    KubernetesProvider {
        /// Runs the Envoys as a Deployment. With neither this nor envoyDaemonSet, it is one of two replicas.
        envoy_deployment: DeploymentSpec,
        /// Runs one Envoy on each node.
        envoy_daemon_set: DaemonSetSpec,
        /// Each Gateway's Service.
        envoy_service: ServiceSpec,
        /// Adds a HorizontalPodAutoscaler, which then decides the number of replicas.
        envoy_hpa: HpaSpec,
        /// Adds a PodDisruptionBudget.
        #[serde(rename = "envoyPDB")]
        envoy_pdb: PdbSpec,
    }
}

section! {
    DeploymentSpec {
        /// The number of Envoys. If absent there are two at first, and Berth leaves later scaling alone.
        #[schemars(range(min = 0))]
        replicas: i32,
        /// How pods are replaced. By default a new one is Ready before an old one stops.
        strategy: DeploymentStrategy,
        /// Settings of the pod.
        pod: PodSpec,
        /// Settings of Envoy's container.
        container: ContainerSpec,
        /// Containers that run before Envoy starts.
        init_containers: Vec<Container>,
        /// A last change to the Deployment.
        patch: Patch,
    }
}

section! {
    DaemonSetSpec {
        /// How pods are replaced. By default a new one is Ready before an old one stops, except on the host's network.
        strategy: DaemonSetUpdateStrategy,
        /// Settings of the pod.
        pod: PodSpec,
        /// Settings of Envoy's container.
        container: ContainerSpec,
        /// Containers that run before Envoy starts.
        init_containers: Vec<Container>,
        /// A last change to the DaemonSet.
        patch: Patch,
    }
}

section! {
    PodSpec {
        /// Added to the pod's labels.
        labels: BTreeMap<String, String>,
        /// Added to the pod's annotations.
        annotations: BTreeMap<String, String>,
        /// Labels that a node must have.
        node_selector: BTreeMap<String, String>,
        /// Taints that the pod tolerates.
        tolerations: Vec<Toleration>,
        /// The pod's affinity rules.
        affinity: Affinity,
        /// How pods are spread. By default a Deployment's prefer different nodes.
        topology_spread_constraints: Vec<TopologySpreadConstraint>,
        /// Merged over the pod's default security context.
        security_context: PodSecurityContext,
        /// The pod's PriorityClass.
        priority_class_name: String,
        /// Secrets, in the pod's namespace, for pulling images.
        image_pull_secrets: Vec<LocalObjectReference>,
        /// Further volumes.
        volumes: Vec<Volume>,
        /// Puts Envoy on the node's network. It then runs as root with NET_BIND_SERVICE alone, to bind 80 and 443.
        host_network: bool,
    }
}

section! {
    ContainerSpec {
        /// Envoy's image. By default the one that Berth was installed with.
        #[schemars(length(min = 1, max = 1024))]
        image: String,
        /// Replaces the default requests. A memory limit also sets the point at which Envoy sheds load.
        resources: ResourceRequirements,
        /// Further environment variables.
        env: Vec<EnvVar>,
        /// Further mounts.
        volume_mounts: Vec<VolumeMount>,
        /// Merged over the container's default security context.
        security_context: SecurityContext,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "!has(self.type) || self.type == 'LoadBalancer' || !has(self.loadBalancerClass)",
            "message": "loadBalancerClass needs type LoadBalancer",
        },
        {
            "rule": "!has(self.type) || self.type == 'LoadBalancer' || !has(self.loadBalancerSourceRanges)",
            "message": "loadBalancerSourceRanges needs type LoadBalancer",
        },
        {
            "rule": "!has(self.type) || self.type == 'LoadBalancer' || !has(self.allocateLoadBalancerNodePorts)",
            "message": "allocateLoadBalancerNodePorts needs type LoadBalancer",
        },
    ]))]
    ServiceSpec {
        /// The Service's type. The default is LoadBalancer.
        r#type: ServiceType,
        /// Creates no Service. With host networking, Envoy then binds each listener's own port.
        disable: bool,
        /// Added to the Service's labels.
        labels: BTreeMap<String, String>,
        /// Added to the Service's annotations.
        annotations: BTreeMap<String, String>,
        /// The load balancer implementation to use.
        load_balancer_class: String,
        /// The CIDR blocks from which the load balancer accepts clients.
        #[schemars(length(max = 256))]
        load_balancer_source_ranges: Vec<String>,
        /// Set it to false if the load balancer reaches pods directly: each listener otherwise takes one of the
        /// cluster's few NodePorts.
        allocate_load_balancer_node_ports: bool,
        /// Local keeps clients' addresses, and uses only nodes that run an Envoy. The default is Cluster.
        external_traffic_policy: TrafficPolicy,
        /// The Service's IP families, the primary one first.
        #[schemars(length(min = 1, max = 2))]
        ip_families: Vec<IpFamily>,
        /// Whether the Service has one IP family or two.
        ip_family_policy: IpFamilyPolicy,
        /// A last change to the Service. It cannot change where traffic goes.
        patch: Patch,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
        "message": "minReplicas must not be above maxReplicas",
    }]))]
    HpaSpec {
        /// The fewest Envoys. The default is 2, or maxReplicas if that is 1.
        #[schemars(range(min = 1))]
        min_replicas: i32,
        /// The most Envoys. Required, here or on the class.
        #[schemars(range(min = 1))]
        max_replicas: i32,
        /// What to scale on. The default is 80% of the CPU request.
        metrics: Vec<MetricSpec>,
        /// How fast to scale.
        behavior: HorizontalPodAutoscalerBehavior,
        /// A last change to the HorizontalPodAutoscaler.
        patch: Patch,
    }
}

section! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!(has(self.minAvailable) && has(self.maxUnavailable))",
        "message": "set minAvailable or maxUnavailable, not both",
    }]))]
    PdbSpec {
        /// The number or percentage of Envoys that must stay up.
        min_available: IntOrString,
        /// The number or percentage of Envoys that may be down. With neither field, it is 1.
        max_unavailable: IntOrString,
        /// A last change to the PodDisruptionBudget.
        patch: Patch,
    }
}

section! {
    #[schemars(extend("required" = ["value"]))]
    Patch {
        /// StrategicMerge, the default, merges lists by their keys. JSONMerge replaces them.
        r#type: PatchType,
        /// The part of the object to change. A null removes a field.
        #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
        value: Map<String, Value>,
        /// The class's patch, which applies first. Only a merge sets it.
        #[schemars(skip)]
        over: Box<Patch>,
    }
}
