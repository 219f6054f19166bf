#!/bin/bash
# Runs a command beside a real one-node Slurm. Start it in namespaces of its own, which take the
# daemons with them:  unshare --net --uts --pid --fork --kill-child --mount-proc slurm.sh DIR ...
set -e
folder=$1
shift
hostname localhost
ip link set lo up
ip link add one type veth peer name two  # Slurm wants an address besides loopback
ip address add 10.99.0.1/30 dev one
ip link set one up
export SLURM_CONF=$folder/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=$folder
SlurmdSpoolDir=$folder
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=YES State=UP
CONF
slurmctld -D > "$folder/slurmctld.log" 2>&1 &
slurmd -D > "$folder/slurmd.log" 2>&1 &
until [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]; do sleep 0.2; done
"$@"
