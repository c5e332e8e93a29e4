"""Kubernetes on both machines: the control plane and CoreDNS on head, and a kubelet on each."""

import json
import secrets

from machines import Machine

_KUBECONFIG = "/root/.kube/config"
_SUBNETS = {"head": "198.51.100.0/25", "node": "198.51.100.128/25"}

_CONTAINERD = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:latest"
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"""
_COREFILE = f"""\
cluster.local {{
    kubernetes cluster.local {{
        kubeconfig {_KUBECONFIG}
    }}
}}
"""
_CONTROL_PLANE = {
    "etcd": "--data-dir /run/etcd --unsafe-no-fsync --log-level error",
    "kube-apiserver": """
        --etcd-servers http://127.0.0.1:2379 --service-cluster-ip-range 203.0.113.0/24
        --advertise-address 192.0.2.1 --token-auth-file /shared/cluster/tokens
        --tls-cert-file /shared/cluster/cert --tls-private-key-file /shared/cluster/key
        --service-account-issuer https://head --service-account-key-file /shared/cluster/cert
        --service-account-signing-key-file /shared/cluster/key
        --disable-admission-plugins ServiceAccount --enable-priority-and-fairness=false
    """,
}
_CLIENT = f"--kubeconfig {_KUBECONFIG} --leader-elect=false --secure-port 0"
_CONTROLLERS = {
    "kube-controller-manager": f"""{_CLIENT} --node-monitor-grace-period 10m
        --controllers job,endpointslice,garbagecollector,nodelifecycle,podgc""",
    "kube-scheduler": _CLIENT,
    "coredns": "-conf /shared/cluster/Corefile",
}


def _start(machine: Machine, programs: dict[str, str]) -> None:
    for name, flags in programs.items():
        # Some give up if a step of their start takes long, as it may under emulation.
        unit = f"--unit test-{name} --property Restart=always --setenv GOGC=400"
        machine.run(f"systemd-run {unit} {name} {' '.join(flags.split())}")


def _write_kubeconfig(machine: Machine, token: str) -> None:
    server = {"server": "https://head:6443", "certificate-authority": "/shared/cluster/cert"}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    machine.write(_KUBECONFIG, json.dumps(config), mode="600")


def _start_containerd(machine: Machine, other: Machine) -> None:
    addresses = {"type": "host-local", "subnet": _SUBNETS[machine.name]}
    bridge = {"type": "bridge", "isDefaultGateway": True, "ipam": addresses}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    machine.write("/etc/cni/net.d/pods.conflist", json.dumps(network))
    machine.write("/etc/containerd/config.toml", _CONTAINERD)
    machine.run(f"""
        sysctl net.ipv4.ip_forward=1
        ip route add {_SUBNETS[other.name]} via {other.address}
        systemctl start containerd
        ctr --namespace k8s.io images import /given/images.tar
    """)


def _start_kubelet(machine: Machine, head: Machine) -> None:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        "clusterDNS": [head.address],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "makeIPTablesUtilChains": False,
        "enableServer": False,
    }
    machine.write("/etc/kubelet.json", json.dumps(config))
    flags = f"--config /etc/kubelet.json --kubeconfig {_KUBECONFIG} --node-ip {machine.address}"
    _start(machine, {"kubelet": flags})


def start_cluster(head: Machine, node: Machine) -> None:
    """Each machine claims eight GPUs, as a device plug-in would, so each gets one pod."""
    token = secrets.token_hex()
    head.write("/shared/cluster/tokens", f"{token},test,test,system:masters\n")
    head.write("/shared/cluster/Corefile", _COREFILE)
    head.run("""
        cd cluster
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \\
            -keyout key -out cert -subj /CN=head -addext subjectAltName=DNS:head
        cp /given/kubernetes/* /usr/local/bin
    """)
    node.run("cp /given/kubernetes/kubelet /usr/local/bin")
    for machine, other in ((head, node), (node, head)):
        _write_kubeconfig(machine, token)
        _start_containerd(machine, other)
    _start(head, _CONTROL_PLANE)
    ready = f"--cacert cluster/cert --oauth2-bearer {token} https://head:6443/readyz"
    head.run(f"curl --silent --fail --retry 110 --retry-delay 5 --retry-all-errors {ready}")
    _start(head, _CONTROLLERS)
    for machine in (head, node):
        _start_kubelet(machine, head)
    gpus = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "8"}}})
    for name in (head.name, node.name):
        # A busy API server may drop a call.
        head.wait_for(f"""
            kubectl wait --timeout 2m --for create node/{name}
            kubectl wait --timeout 2m --for condition=Ready node/{name}
            kubectl patch node {name} --subresource status --patch '{gpus}'
        """)
