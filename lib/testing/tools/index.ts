import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf } from '../../common/logger.js';
import { run } from '../host/run.js';
import { cached, isCached } from './cache.js';
import { fromConda } from './conda.js';
import { fromDebian } from './debian.js';
import { relocatePmix } from './pmix.js';
import { fromReleases, GO_ARCH } from './releases.js';
import { installedPrograms, type ToolSource } from './source.js';

export const KUBERNETES = '1.34.3';
const ETCD = '3.6.5';
const HELM = '3.19.0';
const VERSION_LIMIT_MS = 30_000;

interface Bundle {
  programs: string[];
  /** Tried in this order. */
  sources: ToolSource[];
  /** Its programs work only in one version, so those on `PATH` count only if all are there. */
  allOrNone?: boolean;
}

const KUBERNETES_PROGRAMS = ['kube-apiserver', 'kube-controller-manager', 'kube-scheduler', 'kubectl'];
const kubernetesFiles = KUBERNETES_PROGRAMS.map(
  (name) => `dl.k8s.io/release/v${KUBERNETES}/bin/linux/${GO_ARCH}/${name}`,
);
const etcdFolder = `github.com/etcd-io/etcd/releases/download/v${ETCD}`;
const etcdName = `etcd-v${ETCD}-linux-${GO_ARCH}`;
const helmFile = `get.helm.sh/helm-v${HELM}-linux-${GO_ARCH}.tar.gz`;
const SLURM_PACKAGES = ['slurmctld', 'slurmd', 'slurm-client', 'slurm-wlm-basic-plugins', 'munge', '^libpmix2(t64)?$'];

const BUNDLES: Bundle[] = [
  {
    programs: [...KUBERNETES_PROGRAMS, 'etcd'],
    sources: [
      fromConda(`kubernetes-${KUBERNETES}`, [
        `kubernetes-server=${KUBERNETES}`,
        `kubernetes-client=${KUBERNETES}`,
        'etcd',
      ]),
      fromReleases(`kubernetes-${KUBERNETES}`, [
        ...kubernetesFiles.map((address) => ({ address, checksums: `${address}.sha256` })),
        {
          address: `${etcdFolder}/${etcdName}.tar.gz`,
          checksums: `${etcdFolder}/SHA256SUMS`,
          member: `${etcdName}/etcd`,
        },
      ]),
    ],
  },
  {
    programs: ['helm'],
    sources: [
      fromConda('helm', ['kubernetes-helm']),
      fromReleases('helm', [
        { address: helmFile, checksums: `${helmFile}.sha256sum`, member: `linux-${GO_ARCH}/helm` },
      ]),
    ],
  },
  { programs: ['apptainer'], sources: [fromConda('apptainer', ['apptainer=1.4'])] },
  {
    programs: [
      'slurmctld',
      'slurmd',
      'slurmstepd',
      'sbatch',
      'squeue',
      'scancel',
      'scontrol',
      'sinfo',
      'srun',
      'munged',
    ],
    sources: [fromDebian('slurm-pmix', SLURM_PACKAGES, relocatePmix)],
    allOrNone: true,
  },
  { programs: ['busybox'], sources: [fromDebian('busybox', ['busybox-static'])] },
  { programs: ['newuidmap', 'newgidmap'], sources: [fromDebian('uidmap', ['uidmap'])] },
  { programs: ['promtool'], sources: [fromDebian('prometheus', ['prometheus'])] },
  { programs: ['docker-registry'], sources: [fromDebian('docker-registry', ['docker-registry'])] },
  { programs: ['sshd', 'ssh', 'ssh-keygen'], sources: [fromDebian('openssh', ['openssh-server', 'openssh-client'])] },
];

async function minorVersion(program: string, args: string[]): Promise<number> {
  return Number(/v1\.(\d+)\./.exec(await run(program, args, { timeout: VERSION_LIMIT_MS }))?.[1]);
}

/** What an installed program must pass besides being there. */
const CHECKS: Record<string, (program: string) => Promise<boolean>> = {
  // kubectl is supported within one minor version of the server, and some on PATH are only stubs.
  async kubectl(program) {
    const server = await minorVersion(await findTool('kube-apiserver'), ['--version']);
    return Math.abs((await minorVersion(program, ['version', '--client'])) - server) <= 1;
  },
  // It goes into an image without libraries, so it must name no dynamic loader.
  busybox: async (program) => !(await readFile(program)).subarray(0, 1024).includes('/ld-'),
};

async function findInstalled(name: string, { programs, allOrNone }: Bundle): Promise<string | undefined> {
  if (allOrNone && programs.some((program) => installedPrograms(program).length === 0)) return undefined;
  for (const program of installedPrograms(name)) {
    if ((await CHECKS[name]?.(program).catch(() => false)) ?? true) return program;
  }
  return undefined;
}

/** The cache's folder for a source, filled if it is not there yet. */
export async function install(source: ToolSource, signal?: AbortSignal): Promise<string> {
  const [installer = ''] = source.needs.flatMap(installedPrograms);
  if (installer === '' && !isCached(source.entry)) throw new Error(`this needs ${source.needs.join(' or ')} on PATH`);
  return cached(source.entry, `installing ${source.title}`, (dir) => source.install(dir, installer, signal), signal);
}

async function locate(name: string, signal?: AbortSignal): Promise<string> {
  const bundle = BUNDLES.find(({ programs }) => programs.includes(name));
  if (!bundle)
    throw new Error(`${name} is not one of the tools: ${BUNDLES.flatMap(({ programs }) => programs).join(', ')}`);
  if (process.platform !== 'linux')
    throw new Error(`the test cluster needs Linux, and this is ${process.platform}: use a virtual machine or WSL`);
  const installed = await findInstalled(name, bundle);
  if (installed !== undefined) return installed;
  const failures = [];
  for (const source of bundle.sources.toSorted((a, b) => Number(isCached(b.entry)) - Number(isCached(a.entry)))) {
    try {
      return join(await install(source, signal), 'bin', name);
    } catch (error) {
      signal?.throwIfAborted();
      failures.push(`- ${source.title}: ${messageOf(error)}`);
    }
  }
  throw new Error(
    [
      `no usable ${name} is on PATH, and it could not be installed. Put it there, or mend one of these:`,
      ...failures,
    ].join('\n'),
  );
}

const found = new Map<string, Promise<string>>();

/** The path of a program that tests need: from `KUBEBUILDER_ASSETS` or `PATH`, else installed into the cache. */
export function findTool(name: string, signal?: AbortSignal): Promise<string> {
  const path = found.get(name) ?? locate(name, signal);
  found.set(name, path);
  path.catch(() => found.delete(name));
  return path;
}

/** Several tools by name. They are found in turn, so that those of one bundle do not wait for each other's install. */
export async function findTools<Name extends string>(
  names: Name[],
  signal?: AbortSignal,
): Promise<Record<Name, string>> {
  const paths = {} as Record<Name, string>;
  for (const name of names) paths[name] = await findTool(name, signal);
  return paths;
}
