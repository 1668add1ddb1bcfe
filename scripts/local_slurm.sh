#!/usr/bin/env bash
# A real one-node SLURM cluster on this machine's loopback interface, for trying jobs out. All its files are in FOLDER.
#
#   scripts/local_slurm.sh start FOLDER
#   export SLURM_CONF=FOLDER/slurm.conf
#   scripts/local_slurm.sh stop FOLDER
#
# Needs Debian's slurmctld, slurmd, slurm-client and munge. The node claims four CPUs, whatever it has.
set -euo pipefail
PATH=$PATH:/usr/sbin

if [[ $# -ne 2 || ! $1 =~ ^(start|stop)$ ]]; then
    echo "Usage: $0 start|stop FOLDER" >&2
    exit 2
fi
folder=$(realpath --canonicalize-missing "$2")
export SLURM_CONF=$folder/slurm.conf

# Repeats a command until it succeeds, for at most the given seconds.
await() {
    local end=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < end)) || return 1
        sleep 0.2
    done
}

idle() { [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; }
no_jobs() { [[ -z $(squeue --noheader 2>/dev/null) ]]; }
# A process id may have been reused since its file was written.
ended() { ! grep --quiet --fixed-strings "$folder" "/proc/$1/cmdline" 2>/dev/null; }
running() { [[ -f $folder/slurmctld.pid ]] && ! ended "$(<"$folder/slurmctld.pid")"; }

write_config() {
    local ports
    read -ra ports < <(python3 -c "
import socket
print(*(each.getsockname()[1] for each in [socket.create_server(('$address', 0)) for _ in range(2)]))")
    cat <<EOF
ClusterName=local
SlurmctldHost=localhost($address)
SlurmctldPort=${ports[0]}
SlurmdPort=${ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id --user --name)
SlurmdUser=$(id --user --name)
# A requeued job waits until its credential has expired.
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=$address CPUs=4 RealMemory=16384
PartitionName=local Nodes=ALL Default=YES State=UP
EOF
}

start() {
    local program
    for program in munged slurmctld slurmd sbatch; do
        if ! command -v $program >/dev/null; then
            echo "$program is missing: apt-get install slurmctld slurmd slurm-client munge" >&2
            exit 1
        fi
    done
    if running; then
        echo "A cluster is running in $folder already." >&2
        exit 1
    fi
    # The daemons listen at the address of the machine's name.
    address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }')
    if [[ $address != 127.* ]]; then
        echo "$(hostname) is at $address, where others could reach the cluster. Map it to 127.0.1.1 in /etc/hosts." >&2
        exit 1
    fi
    mkdir --parents "$folder/state" "$folder/spool"
    (umask 077 && head --bytes=128 /dev/urandom >"$folder/munge.key")
    write_config >"$SLURM_CONF"
    trap 'tail "$folder"/*.log >&2; stop' EXIT
    munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" --pid-file="$folder/munged.pid" \
        --log-file="$folder/munged.log" --seed-file="$folder/munged.seed" 2>/dev/null
    slurmctld -c -f "$SLURM_CONF"
    slurmd -N localhost -f "$SLURM_CONF"
    await 90 idle
    trap - EXIT
    printf 'export SLURM_CONF=%q\n' "$SLURM_CONF"
}

stop() {
    local file pid
    if running; then
        scancel --partition=local || true
        await 60 no_jobs || true
    fi
    for file in "$folder"/{slurmd,slurmctld,munged}.pid; do
        if [[ -f $file ]] && pid=$(<"$file") && ! ended "$pid"; then
            kill "$pid"
            await 20 ended "$pid" || kill -KILL "$pid"
        fi
    done
}

"$1"
