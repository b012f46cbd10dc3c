"""xpk 1.16 and kubectl, for workloads of two pods, each of which is a folder."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from stage import has_fault, here, on_machine, parse, power_off, send, wait_until, write

WORKLOADS = here() / "slices"
# Like xpk's: the command runs in a subshell, and that alone is sent SIGTERM.
CONTAINER = "({}) & echo $! >pid; wait $!; echo $? >.exit; mv .exit exit"


def parse_xpk(words, required="", **others):
    flags = parse(words, required=f"cluster project zone namespace {required}", **others)
    Path(os.environ.get("KUBECONFIG", Path.home() / "kubeconfig")).write_text(flags.cluster)
    return flags


def create(words):
    flags = parse_xpk(
        words,
        required="workload tpu-type command docker-image",
        optional="docker-name max-restarts termination-grace-period-seconds priority",
        repeated="storage",
    )
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,26}[a-z0-9])?", flags.workload)
    assert "\n" not in flags.command, "a second line breaks xpk's YAML"
    command = flags.command.replace("$$", "$").replace("$(HOME)", "/root")  # As Kubernetes does.
    workload = WORKLOADS / flags.workload
    workload.mkdir()
    lacks_image = has_fault("image")
    for rank in "01":
        pod = workload / rank
        pod.mkdir()
        if lacks_image:
            write(pod / "waiting", "ImagePullBackOff")
            continue
        with (pod / "log").open("w") as log:
            machine = on_machine(f"{flags.workload}.{rank}", FAKE_RANK=rank, TMPDIR=str(pod))
            script = ["bash", "-c", CONTAINER.format(command)]
            subprocess.Popen(script, cwd=pod, env=machine, stdout=log, stderr=log, process_group=0)
        wait_until(lambda pod=pod: read(pod / "pid"))
    write(workload / "state", "")
    if has_fault("answer-lost"):
        sys.exit("connection reset")


def read(path):
    return path.read_text().strip() if path.exists() else None


def pods_of(name):
    return sorted(path for path in (WORKLOADS / name).glob("[01]") if not (path / "gone").exists())


def delete_running_pods(name):
    for pod in pods_of(name):
        if read(pod / "pid") and not read(pod / "exit"):
            write(pod / "deleted", "2027-01-01T00:00:00Z")
            send([int(read(pod / "pid"))], signal.SIGTERM)
            wait_until((pod / "exit").exists)


def delete(words):
    name = parse_xpk(words, required="workload").workload
    if has_fault("delete") or not (WORKLOADS / name).exists():
        sys.exit("Delete Workload request returned ERROR 1")
    delete_running_pods(name)
    power_off(here(), name)
    (WORKLOADS / name).rename(here() / "deleted" / name)


def jobset(name):
    conditions = [{"type": "Suspended", "status": "False"}]
    exits = [read(pod / "exit") for pod in pods_of(name)]
    if exits == ["0", "0"]:
        conditions.append({"type": "Completed", "status": "True"})
    elif len(exits) == 1 or set(exits) - {None, "0"}:
        delete_running_pods(name)
        conditions.append({"type": "Failed", "status": "True"})
    return {"kind": "JobSet", "status": {"conditions": conditions}}


def pod_object(pod):
    state = {
        "terminated": {"exitCode": read(pod / "exit")},
        "waiting": {"reason": read(pod / "waiting")},
    }
    sidecar = {"name": "gke-gcsfuse-sidecar", "state": {"terminated": {"exitCode": "143"}}}
    return {
        "metadata": {"deletionTimestamp": read(pod / "deleted")},
        "status": {
            "conditions": [
                {"type": "PodScheduled", "status": "True"},
                {"type": "DisruptionTarget", "status": read(pod / "disrupted")},
            ],
            "containerStatuses": [sidecar, {"name": "jax-tpu", "state": state}],
        },
    }


def render(template, document):
    """As much of JSONPath as the launcher uses."""

    def value(match):
        nodes = [document]
        for key, field, wanted in re.findall(r'\.(\w+)(?:\[\?\(@\.(\w+)=="(.*?)"\)\])?', match[1]):
            nodes = [node[key] for node in nodes if node.get(key) is not None]
            if field:
                nodes = [item for node in nodes for item in node if item[field] == wanted]
        return " ".join(nodes)

    return re.sub(r"\{(\..*?)\}", value, template).replace('{"\\n"}', "\n")


def parse_kubectl(words, **others):
    flags = parse(words, optional="namespace request-timeout", **others)
    if has_fault("offline") or not Path(os.environ["KUBECONFIG"]).exists():
        sys.exit("Unable to connect to the server")
    return flags


def selected_pods(flags):
    return pods_of(flags.selector.removeprefix("xpk.google.com/workload="))


def get_jobset(words):
    flags = parse_kubectl(
        words, positional=("name",), required="output", switches="ignore-not-found"
    )
    if (WORKLOADS / flags.name).exists():
        print(render(flags.output.removeprefix("jsonpath="), jobset(flags.name)), end="")
    elif not flags.ignore_not_found:
        sys.exit("NotFound")


def get_pods(words):
    flags = parse_kubectl(words, required="output selector")
    template = re.fullmatch(r"jsonpath=\{range \.items\[\*\]\}(.*)\{end\}", flags.output)[1]
    print(*(render(template, pod_object(pod)) for pod in selected_pods(flags)), sep="", end="")


def logs(words):
    flags = parse_kubectl(
        words, required="selector container tail", switches="prefix timestamps ignore-errors"
    )
    for pod in selected_pods(flags):
        for number, line in enumerate((read(pod / "log") or "").splitlines()):
            print(f"[pod/{pod.name}] {number} {line}")


def list_workloads(words):
    parse_xpk(words)


if sys.argv[1:3] == ["kubectl", "logs"]:
    logs(sys.argv[3:])
else:
    {
        "xpk workload create": create,
        "xpk workload delete": delete,
        "xpk workload list": list_workloads,
        "kubectl get jobset": get_jobset,
        "kubectl get pods": get_pods,
    }[" ".join(sys.argv[1:4])](sys.argv[4:])
