"""etcd, the API server, the controller manager and the scheduler, with credentials made for this run."""

import json
import secrets

from lab.downloads import binary
from lab.guest.kube import Api
from lab.machine import HUB_ADDRESS, OUTPUT, SERVICE_ADDRESS, STATE, kill, run, spawn, wait_for, write

ACCESS = STATE / "access"
KUBECONFIG = OUTPUT / "kubeconfig"
MAX_NODES = 20


def api():
    return Api(ACCESS)


def kubeconfig(token, ca):
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": f"https://{HUB_ADDRESS}", "certificate-authority": ca}}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        },
        indent=2,
    )


def make_credentials():
    token = secrets.token_hex(16)
    write(ACCESS / "address", HUB_ADDRESS)
    write(ACCESS / "token", token)
    users = [f"{token},admin,admin,system:masters"]
    for name in (f"gpu-{number}" for number in range(1, MAX_NODES + 1)):
        write(ACCESS / f"{name}.token", node_token := secrets.token_hex(16))
        users.append(f"{node_token},system:node:{name},{name},system:nodes")
    write(ACCESS / "tokens.csv", "\n".join(users))

    def certificate(name, *options):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.crt".split()
        run("openssl", "req", "-x509", "-days", "30", "-subj", f"/CN=lab-{name}", *key, *options, cwd=ACCESS)

    certificate("ca", "-addext", "keyUsage=critical,keyCertSign")
    names = f"subjectAltName=IP:{HUB_ADDRESS},IP:{SERVICE_ADDRESS}"
    certificate("server", "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", names, "-addext", "basicConstraints=CA:FALSE")
    for name in ("id_ed25519", "host_key"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", ACCESS / name)
    OUTPUT.mkdir(mode=0o700)
    write(OUTPUT / "ca.crt", (ACCESS / "ca.crt").read_bytes())
    write(KUBECONFIG, kubeconfig(token, str(OUTPUT / "ca.crt")), 0o600)


def _serves():
    try:
        return api().get("/api/v1/namespaces/default") and api().open("GET", "/readyz").read()
    except OSError:
        return False


def start_api_server():
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "secure-port": 443,
        "advertise-address": HUB_ADDRESS,
        "service-cluster-ip-range": "10.96.0.0/24",
        "endpoint-reconciler-type": "none",
        "tls-cert-file": ACCESS / "server.crt",
        "tls-private-key-file": ACCESS / "server.key",
        "token-auth-file": ACCESS / "tokens.csv",
        "authorization-mode": "Node,RBAC",
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-account-key-file": ACCESS / "server.crt",
        "service-account-signing-key-file": ACCESS / "server.key",
        "kubelet-client-certificate": ACCESS / "server.crt",
        "kubelet-client-key": ACCESS / "server.key",
        "kubelet-preferred-address-types": "InternalIP",
        "allow-privileged": "true",
        "enable-priority-and-fairness": "false",
    }
    spawn("kube-apiserver", "env", "GOGC=300", binary("kube-apiserver"), *(f"--{k}={v}" for k, v in flags.items()))
    wait_for(_serves, "the API server")


def stop_api_server():
    kill("kube-apiserver")


def start():
    etcd = ["--data-dir", STATE / "etcd", "--heartbeat-interval=50", "--election-timeout=250"]
    spawn(
        "etcd",
        binary("etcd"),
        *etcd,
        *(f"--{kind}-client-urls=http://127.0.0.1:2379" for kind in ("listen", "advertise")),
    )
    start_api_server()
    common = [f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0"]
    spawn("kube-scheduler", binary("kube-scheduler"), *common)
    manager = [f"--root-ca-file={ACCESS}/ca.crt", "--kube-api-qps=200", "--node-monitor-period=2s"]
    spawn("kube-controller-manager", binary("kube-controller-manager"), *common, *manager)
