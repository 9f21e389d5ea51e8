import { randomUUID } from 'node:crypto';
import { link, mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Finding, Logger } from 'podferry';
import { checkVolumesDirectory } from 'podferry/runner';
import { run, runSlurm } from '../commands.js';
import { GPU_RESOURCES } from '../gres.js';
import type { Settings, SlurmOptions } from '../options.js';
import { refuseOldVersion } from '../runtime-version.js';
import { settingsOf } from '../settings.js';
import { Slurm } from '../slurm.js';
import { check } from './check.js';
import { fixForCommand } from './fixes.js';
import { checkPartition } from './partition-check.js';
import { checkDefaults, checkGpuOption, checkPlacements } from './rehearsals.js';

const OLDEST_SLURM = 22.05;

async function askSlurm(settings: Settings, signal: AbortSignal): Promise<string> {
  // Without a cluster, which could not be looked up before the version is printed.
  const local = { ...settings, cluster: undefined };
  const version = (await runSlurm('sbatch', ['--version'], local, { signal })).trim();
  await runSlurm('scancel', ['--version'], local, { signal });
  if (Number(/slurm\S* (\d+\.\d+)/.exec(version)?.[1]) < OLDEST_SLURM) {
    throw new Error(`${version} is older than ${OLDEST_SLURM}`);
  }
  await new Slurm(settings).list(signal);
  return version;
}

async function checkResources(settings: Settings): Promise<Finding[]> {
  let capacity: Record<string, string> = {};
  const fix = 'State the `capacity` (cpu, memory and any GPUs), which then needs no sinfo.';
  const finding = await check('capacity', fix, async (signal) => {
    capacity = await new Slurm(settings).capacity(signal);
    const amounts = Object.entries(capacity).map((pair) => pair.join(' '));
    return amounts.join(', ');
  });
  const gpu = Object.values(GPU_RESOURCES).find((resource) => Number(capacity[resource]) > 0);
  return gpu === undefined ? [finding] : [finding, await checkGpuOption(gpu, settings)];
}

async function makeFolder(folder: string, { directory }: Settings): Promise<string> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await writeFile(join(folder, 'file'), '');
  // A hard link is how a pod is claimed.
  await link(join(folder, 'file'), join(folder, 'link'));
  return `${directory} is writable`;
}

async function checkApptainer(settings: Settings): Promise<Finding[]> {
  if (settings.images.convertInJob !== false) return [];
  const fix =
    'Images are converted on this host: set `apptainer` to one that works here, or set `images.convertInJob`.';
  const program = settings.apptainer ?? 'apptainer';
  const look = async (signal: AbortSignal): Promise<string> => {
    const version = await run(program, ['--version'], settings, { signal });
    refuseOldVersion(program, version);
    return version;
  };
  return [await check('Apptainer', fix, look)];
}

/**
 * Checks Slurm, Apptainer and the shared directory here. Then it runs a small pod as the executor would, in the
 * default partition and in each that has settings of its own. That job also looks at its compute node and, given
 * `apiServer`, at the route to that URL. `waitSeconds` is how long the job may take, 600 by default.
 */
export async function doctor(
  options: SlurmOptions,
  logger: Logger,
  { apiServer, waitSeconds = 600 }: { apiServer?: string; waitSeconds?: number } = {},
): Promise<Finding[]> {
  const settings = settingsOf(options, logger);
  const folder = join(settings.directory, `.doctor-${randomUUID()}`);
  const folderFix = "Set `directory` to a folder of this account's, on a file system with hard links.";
  try {
    const findings = await Promise.all([
      check('Slurm', fixForCommand, (signal) => askSlurm(settings, signal)),
      check('shared directory', folderFix, () => makeFolder(folder, settings)),
    ]);
    if (findings.every(({ ok }) => ok)) {
      findings.push(...(await checkResources(settings)), ...(await checkPlacements(settings)));
      const { directory, volumesDirectory } = settings;
      if (volumesDirectory !== undefined) findings.push(await checkVolumesDirectory({ directory, volumesDirectory }));
      logger.info('waiting for a short job on a compute node', { waitSeconds });
      if (apiServer === undefined) {
        logger.warn('the route from compute nodes to the API server is not checked, since its address is not known');
      }
      const visits = [undefined, ...Object.keys(settings.partitions)].map((partition, index) =>
        checkPartition(settings, { partition, folder: join(folder, `${index}`), apiServer, waitSeconds, logger }),
      );
      const visited = (await Promise.all(visits)).flat();
      findings.push(...visited);
      // Otherwise it would say the same again.
      if (visited.every(({ ok }) => ok)) findings.push(await checkDefaults(settings));
    }
    return [...findings, ...(await checkApptainer(settings))];
  } finally {
    await rm(folder, { recursive: true, force: true, maxRetries: 3 }).catch(() => undefined);
  }
}
