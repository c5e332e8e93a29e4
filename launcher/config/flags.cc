#include "launcher/config/flags.h"

namespace muster {
namespace {

using enum Flag::Origin;
using enum Flag::Commands;

constexpr Flag kPipelines[] = {
    {"results", "FILE", "write every step's result as JSON", kMuster,
     kPipelineOnly},
    {"state-dir", "DIR", "keep finished steps there, and resume after them",
     kMuster, kPipelineOnly},
    {"rerun", "STEPS", "run these although they have finished, as train,test",
     kMuster, kPipelineOnly},
    {"dry-run", "", "check the file, print the plan, and start nothing",
     kMuster, kPipelineOnly},
};

constexpr Flag kPlacement[] = {
    {"nproc-per-node", "N", "workers on this node: a number, gpu, cpu or auto"},
    {"nnodes", "N|MIN:MAX", "nodes in the job; a range needs c10d (default 1)"},
    {"node-rank", "R", "this node's rank (default 0); optional under c10d"},
    {"master-addr", "HOST", "where node rank 0 is (default 127.0.0.1)"},
    {"master-port", "PORT", "the port on which it listens (default 29500)"},
    {"rdzv-backend", "NAME",
     "static (default): ranks as given. c10d: ranks are handed out"},
    {"rdzv-endpoint", "HOST[:PORT]",
     "where the master is (c10d default localhost:29400)"},
    {"rdzv-id", "ID", "the job's id"},
    {"rdzv-conf", "K=V,...",
     "join_timeout, last_call_timeout, keep_alive_interval, "
     "keep_alive_max_attempt, is_host, and others; times in seconds"},
    {"standalone", "", "one node, on a free port, with a random id"},
    {"local-addr", "HOST", "where other nodes reach this one (default: found)"},
};

constexpr Flag kDaemon[] = {
    {"listen", "[HOST][:PORT]",
     "where to listen (default: all addresses, port 29400), unless systemd "
     "passes a socket",
     kMuster, kMasterOnly},
    {"state-dir", "DIR",
     "where to keep the jobs and their keys (default: $STATE_DIRECTORY)",
     kMuster, kMasterOnly},
    {"kv-quota-mb", "N", "the most room in a job's store (default 4096)",
     kMuster, kMasterOnly},
};

constexpr Flag kFanOut[] = {
    {"hosts", "A,B", "start a node on each of these, through ssh", kMuster},
    {"hostfile", "FILE", "the same, from a plain, Open MPI or DeepSpeed list",
     kMuster},
    {"env", "NAME[=VALUE]", "pass a variable to every node; may be repeated",
     kMuster},
};

constexpr Flag kSecurity[] = {
    {"token-file", "FILE",
     "the secret, from `muster token` (default: $MUSTER_TOKEN, or else "
     "~/.config/muster/token)",
     kMuster, kAll},
    {"insecure", "",
     "use no secret, unless one is given (or $MUSTER_INSECURE=1)", kMuster,
     kAll},
    {"bind", "ADDRESS", "listen on this address alone", kMuster},
    {"open-store", "", "let any address and any user reach PyTorch's store",
     kMuster, kRunAndPipeline},
};

constexpr Flag kWorkers[] = {
    {"framework", "NAME",
     "torch (default), paddle, jax, oneflow, tensorflow, deepspeed, di-engine "
     "or mpi",
     kMuster, kRunAndPipeline},
    {"module", "", "run a Python module, as python -m does", kTorchrun,
     kRunOnly, 'm'},
    {"no-python", "", "run the command as it is", kTorchrun, kRunOnly},
    {"run-path", "", "run the script through runpy, and record its exception",
     kTorchrun, kRunOnly},
    {"device", "KIND", "auto (default), gpu or cpu", kMuster, kCheckOnly},
    {"role", "NAME", "a label; ranks are also counted per role", kTorchrun,
     kRunAndCheck},
    {"virtual-local-rank", "", "show each worker one GPU, and LOCAL_RANK=0"},
    {"numa-binding", "MODE",
     "keep each worker near its GPU: node, socket, exclusive or core-complex",
     kTorchrunWithoutVariable},
    {"store", "WHO",
     "who serves PyTorch's store: agent (default), or worker for rank 0",
     kMuster, kRunAndPipeline},
    {"stdin", "RANK", "give input to this rank alone", kMuster, kRunOnly},
    {"preload", "MODULES",
     "import these once, as torch,transformers, and fork the workers from "
     "there",
     kMuster, kRunOnly},
};

constexpr Flag kFailures[] = {
    {"max-restarts", "N", "restarts for the whole job (default 0)"},
    {"no-restart-on", "STATUSES", "exit statuses that end the job, as 2,64-78",
     kMuster},
    {"max-restart-delay", "TIME",
     "the longest back-off after quick failures (default 15s)", kMuster},
    {"node-multiple", "K", "keep the number of nodes a multiple of K", kMuster,
     kRunAndCheck},
    {"failover", "", "in an elastic job, let a quorum replace a lost master",
     kMuster, kRunAndCheck},
    {"preflight", "COMMAND",
     "runs before each generation; a failure keeps the node out", kMuster},
    {"hang-timeout", "TIME", "this long without output or heartbeat is a hang",
     kMuster},
    {"shutdown-timeout", "TIME",
     "from SIGTERM to SIGKILL (default 30s; 25s under Slurm and Kubernetes)"},
    {"signals-to-handle", "NAMES",
     "signals that stop the workers (default SIGTERM,SIGINT,SIGHUP,SIGQUIT)"},
    {"report", "FILE", "write the verdict as JSON", kMuster, kRunAndCheck},
};

constexpr Flag kOutput[] = {
    {"label", "", "put host and rank before each line", kMuster},
    {"log-dir", "DIR", "where log folders go (default: a temporary folder)"},
    {"redirects", "STREAMS",
     "to files: 1 stdout, 2 stderr, 3 both; or by local rank, as 0:1,1:3",
     kTorchrun, kAllButMaster, 'r'},
    {"tee", "STREAMS", "to files and, with a prefix, to the console", kTorchrun,
     kAllButMaster, 't'},
    {"local-ranks-filter", "RANKS", "show only these local ranks, as 0,2"},
    {"duplicate-stdout-filters", "TEXTS",
     "copy teed lines with any of these to filtered_stdout.log"},
    {"duplicate-stderr-filters", "TEXTS", "the same, to filtered_stderr.log"},
    {"log-line-prefix-template", "TEXT",
     "the prefix, with ${hostname}, ${rank}, ${local_rank} and ${role_name}",
     kMuster},
};

constexpr Flag kMonitoring[] = {
    {"events", "FILE", "append one line of JSON for each event", kMuster, kAll},
    {"metrics-addr", "[HOST]:PORT", "serve Prometheus metrics there", kMuster,
     kAll},
};

constexpr Flag kCompatibility[] = {
    {"monitor-interval", "SECONDS", "no effect: exits are seen at once",
     kTorchrun, kRunOnly},
    {"start-method", "NAME", "no effect: each worker is a new process",
     kTorchrun, kRunOnly},
    {"event-log-handler", "NAME", "only null; use --report", kTorchrun,
     kRunOnly},
    {"logs-specs", "NAME", "only default; use the output flags",
     kTorchrunWithoutVariable, kRunOnly},
};

constexpr Flag kHelp[] = {
    {"help", "", "show this text", kTorchrunWithoutVariable, kAll, 'h'},
};

constexpr FlagGroup kGroups[] = {
    {"The pipeline", kPipelines},
    {"Placement", kPlacement},
    {"The daemon", kDaemon},
    {"Starting all nodes from here", kFanOut},
    {"Workers", kWorkers},
    {"Failures and signals", kFailures},
    {"Output", kOutput},
    {"Monitoring", kMonitoring},
    {"Security", kSecurity},
    {"Accepted for torchrun's sake", kCompatibility},
    {"Help", kHelp},
};

}  // namespace

std::span<const FlagGroup> FlagGroups() { return kGroups; }

}  // namespace muster
