import { hostname, networkInterfaces, userInfo } from 'node:os';

export const NODE_NAMES = ['c1', 'c2'];
const NODE_SIZE = `CPUs=64 RealMemory=${200 * 1024} Gres=gpu:2`;

export interface SlurmLayout {
  dir: string;
  /** What this host's name resolves to, which is the one address that Slurm can be told to listen on. */
  address: string;
  controllerPort: number;
  /** One for each of `NODE_NAMES`. */
  nodePorts: number[];
}

/**
 * Where 127.0.0.1 is the only IPv4 address, glibc takes the host to have no IPv4, and fails each look-up that Slurm
 * makes for that family alone. A look-up for any family passes, unless the host has IPv6.
 */
function addressFamilies(): string[] {
  const addresses = Object.values(networkInterfaces()).flatMap((each) => each ?? []);
  const others = addresses.filter(({ address }) => address !== '127.0.0.1' && address !== '::1');
  if (others.some(({ family }) => family === 'IPv4')) return [];
  if (others.length === 0) return ['EnableIPv6'];
  throw new Error('Slurm needs an IPv4 address besides 127.0.0.1: run "ip address add 127.0.0.2/8 dev lo" as root');
}

/** A cluster that shares nothing with a Slurm that the system may have. */
export function slurmConf(
  { dir, address, controllerPort, nodePorts }: SlurmLayout,
  overrides: Record<string, string | number>,
): string {
  const [host] = hostname().split('.');
  const { username } = userInfo();
  // Tasks answer srun at the address that its calls came from. For Debian's 127.0.1.1 that is 127.0.0.1, where it would
  // not be listening.
  const isReplyAddress = address === '127.0.0.1' || !address.startsWith('127.');
  const settings = {
    ClusterName: 'podferry',
    SlurmctldHost: `${host}(${address})`,
    SlurmctldPort: controllerPort,
    CommunicationParameters: [
      'NoCtldInAddrAny',
      ...(isReplyAddress ? ['NoInAddrAny'] : []),
      ...addressFamilies(),
    ].join(),
    SlurmUser: username,
    SlurmdUser: username,
    AuthInfo: `socket=${dir}/munge.socket`,
    StateSaveLocation: `${dir}/state`,
    SlurmctldPidFile: `${dir}/slurmctld.pid`,
    SlurmdPidFile: `${dir}/%n.pid`,
    SlurmdSpoolDir: `${dir}/%n`,
    // PMIx keeps its sockets there, and the nodes must not share them.
    TmpFS: `${dir}/%n`,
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
    ...NODE_NAMES.map(
      (name, index) =>
        `NodeName=${name} NodeHostname=${host} NodeAddr=${address} Port=${nodePorts[index]} ${NODE_SIZE}`,
    ),
    'PartitionName=main Nodes=ALL Default=YES',
    'PartitionName=gpu Nodes=ALL',
    '',
  ].join('\n');
}
