import { hostname, userInfo } from 'node:os';

export const NODE_NAMES = ['c1', 'c2'];

/** Any device files do for GPUs that are only counted. */
export const GRES_CONF = 'Name=gpu File=/dev/tty[0-1]\n';

export interface SlurmLayout {
  dir: string;
  controllerPort: number;
  /** One for each of `NODE_NAMES`. */
  nodePorts: number[];
}

/** A cluster that shares nothing with a Slurm that the system may have. */
export function slurmConf({ dir, controllerPort, nodePorts }: SlurmLayout, overrides: Record<string, string | number>): string {
  const [host] = hostname().split('.');
  const { username } = userInfo();
  const settings = {
    ClusterName: 'podferry',
    SlurmctldHost: `${host}(127.0.0.1)`,
    SlurmctldPort: controllerPort,
    CommunicationParameters: 'NoCtldInAddrAny,NoInAddrAny',
    SlurmUser: username,
    SlurmdUser: username,
    AuthInfo: `socket=${dir}/munge.socket`,
    StateSaveLocation: `${dir}/state`,
    SlurmctldPidFile: `${dir}/slurmctld.pid`,
    SlurmdPidFile: `${dir}/%n.pid`,
    SlurmdSpoolDir: `${dir}/%n`,
    MailProg: '/bin/true',
    ProctrackType: 'proctrack/linuxproc',
    TaskPlugin: 'task/none',
    MpiDefault: 'none',
    SelectType: 'select/cons_tres',
    SelectTypeParameters: 'CR_Core_Memory',
    // Without a default, a job that names no memory takes a whole node.
    DefMemPerCPU: 128,
    SchedulerParameters: 'batch_sched_delay=0,sched_min_interval=0',
    // Lets the nodes claim more than the machine has.
    SlurmdParameters: 'config_overrides',
    ReturnToService: 2,
    GresTypes: 'gpu',
    ...overrides,
  };
  return [
    ...Object.entries(settings).map(([key, value]) => `${key}=${value}`),
    ...NODE_NAMES.map((name, index) =>
      `NodeName=${name} NodeHostname=${host} NodeAddr=127.0.0.1 Port=${nodePorts[index]} CPUs=64 RealMemory=${200 * 1024} Gres=gpu:2`),
    'PartitionName=main Nodes=ALL Default=YES',
    'PartitionName=gpu Nodes=ALL',
    '',
  ].join('\n');
}
