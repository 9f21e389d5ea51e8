import { randomUUID } from 'node:crypto';
import { link, mkdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Finding, Logger } from 'podferry';
import { run, runSlurm } from './commands.js';
import type { NodeCheck } from './node-check.js';
import type { ComputeNode, Settings, SlurmOptions } from './options.js';
import { settingsOf } from './settings.js';
import { runShortJob } from './short-job.js';
import { Slurm } from './slurm.js';

const COMMAND_MS = 30_000;
const JOB_MS = 180_000;
const NODE_CHECK = fileURLToPath(new URL('node-check.js', import.meta.url));

async function check(name: string, fix: string, look: (signal: AbortSignal) => Promise<string>): Promise<Finding> {
  return look(AbortSignal.timeout(COMMAND_MS)).then(
    (detail) => ({ check: name, ok: true, detail: detail.trim() }),
    (error: Error) => ({ check: name, ok: false, detail: error.message, fix }),
  );
}

async function askSlurm(settings: Settings, signal: AbortSignal): Promise<string> {
  const slurm = new Slurm(settings);
  const version = await runSlurm('sbatch', ['--version'], settings, { signal });
  await runSlurm('scancel', ['--version'], settings, { signal });
  await slurm.list(signal);
  return `${version.trim()}; ${Object.entries(await slurm.capacity(signal))
    .map((pair) => pair.join(' '))
    .join(', ')}`;
}

async function writeTestFile(settings: Settings, file: string): Promise<string> {
  await mkdir(settings.directory, { recursive: true, mode: 0o700 });
  await writeFile(file, '');
  // A hard link is how a pod is claimed.
  await link(file, `${file}.link`);
  await rm(`${file}.link`);
  return `${settings.directory} is writable`;
}

async function checkNodes(
  partition: string | undefined,
  testFile: string,
  apiServer: string | undefined,
  settings: Settings,
): Promise<Finding[]> {
  const named = (finding: Finding): Finding =>
    partition === undefined ? finding : { ...finding, check: `${finding.check} of ${partition}` };
  const mountsSif = settings.images.format === 'sif';
  const command = ({ node = process.execPath, apptainer = 'apptainer', scratch }: ComputeNode): string[] => [
    node,
    NODE_CHECK,
    JSON.stringify({ testFile, apptainer, scratch, mountsSif, apiServer } satisfies NodeCheck),
  ];
  const signal = AbortSignal.timeout(JOB_MS);
  try {
    const output = await runShortJob(
      { name: 'podferry-doctor', flavor: { partition, time: '2' }, folder: '/', command, signal },
      settings,
    );
    return (JSON.parse(output.trim().split('\n').at(-1) ?? '') as Finding[]).map(named);
  } catch (error) {
    const detail = signal.aborted ? `the job had not run after ${JOB_MS / 1000} s` : (error as Error).message;
    const fix =
      'Check `defaults` and `prologue`. Compute nodes must see podferry and `node` under the same paths.';
    return [named({ check: 'a short job on a compute node', ok: false, detail, fix })];
  }
}

/**
 * Checks Slurm, Apptainer and the shared directory here. Then a short job, in the default partition and in each that has settings of its own,
 * checks Node, Apptainer, folders, user namespaces and, if `apiServer` gives its URL, the route to the API server.
 */
export async function doctor(
  options: SlurmOptions,
  logger: Logger,
  { apiServer }: { apiServer?: string } = {},
): Promise<Finding[]> {
  const settings = settingsOf(options, logger);
  const file = join(settings.directory, `.doctor-${randomUUID()}`);
  const findings = await Promise.all([
    check(
      'Slurm',
      'Run the executor where sbatch and squeue work for this account, or set `slurmBin` and `slurmConf`.',
      (signal) => askSlurm(settings, signal),
    ),
    check('shared directory', "Set `directory` to a folder of this account's, on a file system with hard links.", () =>
      writeTestFile(settings, file),
    ),
  ]);
  if (findings.every(({ ok }) => ok)) {
    logger.info('waiting for a short job on a compute node');
    const partitions = [undefined, ...Object.keys(settings.partitions)];
    findings.push(
      ...(await Promise.all(partitions.map((partition) => checkNodes(partition, file, apiServer, settings)))).flat(),
    );
    if (apiServer === undefined)
      logger.warn('the route from compute nodes to the API server is not checked, since its address is not known');
  }
  await rm(file, { force: true }).catch(() => undefined);
  if (settings.images.convertInJob !== false) return findings;
  const fix = 'Images are converted on this host: set `apptainer` to its path, or set `images.convertInJob`.';
  return [
    ...findings,
    await check('Apptainer', fix, (signal) =>
      run(settings.apptainer ?? 'apptainer', ['--version'], settings, { signal }),
    ),
  ];
}
