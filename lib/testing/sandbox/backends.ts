import { cp } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { messageOf } from '../../common/logger.js';
import type { Account } from '../host/account.js';
import { run } from '../host/run.js';
import { findTools } from '../tools/index.js';
import { DEBIAN_IMAGE, debianImage } from './debian-image.js';
import type { SandboxFolder } from './folder.js';
import { BUSYBOX_IMAGE, canMountSif, envForApptainer, type TestImage, testImages } from './images.js';
import { type TestSlurm, type TestSlurmOptions, startSlurm } from './slurm.js';

export type ProviderName = 'slurm' | 'process' | 'memory';

/** What stands behind the sandbox's node. */
export interface Backend {
  module: string;
  options: object;
  /** Settings of the node that go with it. */
  node?: object;
  /** Its entries in sandbox.json. */
  facts?: { slurmConf: string; slurmBin: string; apptainer: string; busyboxImage: string };
  slurm?: TestSlurm;
}

/** Slurm or Apptainer cannot be installed, or does not run on this machine. */
export class BackendUnavailableError extends Error {}

export interface BackendOptions extends TestSlurmOptions {
  debianImage?: boolean;
}

type Alias = string | { path: string };

const pathOf = (alias: Alias): string => (typeof alias === 'string' ? alias : alias.path);

/** Copies an image out of the cache, so that pods may also name it by path. */
async function placeImage({ config, sif, directory }: TestImage, dir: string, asSif: boolean): Promise<Alias> {
  const source = asSif ? sif : directory;
  const path = join(dir, basename(source));
  await cp(source, path, { recursive: true, verbatimSymlinks: true });
  return asSif ? path : { path, ...config };
}

async function tryApptainer(apptainer: string, image: string, account: Account | undefined): Promise<void> {
  // Apptainer loses its own path if no process stays in the account's mount namespace, as `timeout` does.
  const plain = ['timeout', '120', apptainer, 'exec', '--userns', '--containall', '--no-home', image, 'true'];
  const [program = '', ...args] = account?.command(plain) ?? plain;
  await run(program, args, { cwd: '/', env: { ...process.env, ...envForApptainer(apptainer) } });
}

async function slurmBackend(folder: SandboxFolder, options: BackendOptions): Promise<Backend> {
  const { account, signal } = options;
  const images = await testImages(signal);
  const { apptainer, sbatch } = await findTools(['apptainer', 'sbatch'], signal);
  // Programs from PATH can be in a home folder. What they need is beside their own folder.
  await account?.show(dirname(dirname(apptainer)), dirname(dirname(sbatch)));
  const asSif = account ? await account.canWrite('/dev/fuse') : canMountSif();
  const imageDir = join(folder.stateDir, 'images');
  const busybox = await placeImage(images.busybox, imageDir, asSif);
  const aliases = {
    [BUSYBOX_IMAGE]: busybox,
    // The example manifests use the public name.
    'busybox:1.36': busybox,
    [images.entrypoint.reference]: await placeImage(images.entrypoint, imageDir, asSif),
    ...(options.debianImage && { [DEBIAN_IMAGE]: await debianImage({ owner: account, signal }) }),
  };
  await account?.own(imageDir);
  const busyboxImage = pathOf(busybox);
  await tryApptainer(apptainer, busyboxImage, account);
  const slurm = await startSlurm(options);
  const commands = { slurmConf: slurm.conf, slurmBin: slurm.bin, apptainer };
  return {
    module: 'podferry/slurm',
    options: {
      ...commands,
      directory: join(folder.stateDir, 'pods'),
      volumesDirectory: join(folder.stateDir, 'volumes'),
      allowedFolders: [folder.hostDir, imageDir],
      executorAddress: '127.0.0.1',
      podAddress: '127.0.0.1',
      pollSeconds: 1,
      images: { aliases, format: asSif ? 'sif' : 'directory' },
    },
    node: {
      provisionVolumes: true,
      taints: [{ key: 'virtual-node.interlink/no-schedule', value: 'true', effect: 'NoSchedule' }],
    },
    facts: { ...commands, busyboxImage },
    slurm,
  };
}

function processBackend(folder: SandboxFolder): Backend {
  return {
    module: fileURLToPath(new URL('../../../examples/process/index.js', import.meta.url)),
    options: { directory: join(folder.stateDir, 'pods') },
  };
}

export async function startBackend(
  provider: ProviderName,
  folder: SandboxFolder,
  options: BackendOptions,
): Promise<Backend> {
  if (provider === 'memory') return { module: 'memory', options: {} };
  if (provider === 'process') return processBackend(folder);
  return slurmBackend(folder, options).catch((error: unknown) => {
    throw new BackendUnavailableError(`Slurm with Apptainer cannot run here: ${messageOf(error)}`, { cause: error });
  });
}
