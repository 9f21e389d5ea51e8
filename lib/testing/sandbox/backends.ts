import { cp } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { messageOf } from '../../common/logger.js';
import { run } from '../host/run.js';
import { findTool } from '../tools/index.js';
import type { SandboxFolder } from './folder.js';
import { BUSYBOX_IMAGE, canMountSif, envForApptainer, type TestImage, testImages } from './images.js';
import { type Slurm, type SlurmOptions, startSlurm } from './slurm.js';

export type ProviderName = 'slurm' | 'process' | 'memory';

/** What stands behind the sandbox's node. */
export interface Backend {
  module: string;
  options: object;
  /** Settings of the node that go with it. */
  node?: object;
  /** Its entries in sandbox.json. */
  facts?: { slurmConf: string; slurmBin: string; apptainer: string; busyboxImage: string };
  slurm?: Slurm;
}

/** Slurm or Apptainer cannot be installed, or does not run on this machine. */
export class BackendUnavailableError extends Error {}

/** Copies the images out of the cache, so that pods may also name them by path, and gives the alias table. */
async function placeImages(images: TestImage[], dir: string): Promise<Record<string, string | { path: string }>> {
  return Object.fromEntries(
    await Promise.all(
      images.map(async ({ reference, config, sif, directory }) => {
        const source = canMountSif() ? sif : directory;
        const path = join(dir, basename(source));
        await cp(source, path, { recursive: true, verbatimSymlinks: true });
        return [reference, source === sif ? path : { path, ...config }] as const;
      }),
    ),
  );
}

async function slurmBackend(folder: SandboxFolder, slurmOptions: SlurmOptions): Promise<Backend> {
  const images = await testImages(slurmOptions.signal);
  const apptainer = await findTool('apptainer');
  const imageDir = join(folder.stateDir, 'images');
  const aliases = await placeImages(Object.values(images), imageDir);
  const busyboxImage = join(imageDir, basename(canMountSif() ? images.busybox.sif : images.busybox.directory));
  await run(apptainer, ['exec', '--userns', '--containall', busyboxImage, 'true'], {
    cwd: '/',
    env: { ...process.env, ...envForApptainer(apptainer) },
  });
  const slurm = await startSlurm(slurmOptions);
  const commands = { slurmConf: slurm.conf, slurmBin: slurm.bin, apptainer };
  return {
    module: 'podferry/slurm',
    options: {
      ...commands,
      directory: join(folder.stateDir, 'pods'),
      allowedFolders: [folder.hostDir, imageDir],
      executorAddress: '127.0.0.1',
      podAddress: '127.0.0.1',
      pollSeconds: 1,
      // The example manifests use the public name.
      images: {
        aliases: { ...aliases, 'busybox:1.36': aliases[BUSYBOX_IMAGE] },
        format: canMountSif() ? 'sif' : 'directory',
      },
    },
    node: { taints: [{ key: 'virtual-node.interlink/no-schedule', value: 'true', effect: 'NoSchedule' }] },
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
  slurmOptions: SlurmOptions,
): Promise<Backend> {
  if (provider === 'memory') return { module: 'memory', options: {} };
  if (provider === 'process') return processBackend(folder);
  return slurmBackend(folder, slurmOptions).catch((error: unknown) => {
    throw new BackendUnavailableError(`Slurm with Apptainer cannot run here: ${messageOf(error)}`, { cause: error });
  });
}
