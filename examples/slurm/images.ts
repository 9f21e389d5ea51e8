import { delimiter, dirname, join } from 'node:path';
import { parseQuantity } from 'podferry';
import type { ImageOptions } from 'podferry/runner';
import { run, type RunOptions } from './commands.js';
import type { Settings } from './options.js';
import { runShortJob } from './short-job.js';

const ARCHITECTURES: Record<string, string> = { x64: 'amd64', ppc64: 'ppc64le' };
/** mksquashfs would take every core of the login node. */
const LOGIN_NODE_CORES = 2;

/** Runs Apptainer on this host. It finds its helpers through PATH. */
export function runApptainer(args: string[], settings: Settings, options: RunOptions): Promise<string> {
  const { apptainer = 'apptainer' } = settings;
  const PATH = [...(apptainer.includes('/') ? [dirname(apptainer)] : []), process.env.PATH].join(delimiter);
  return run(apptainer, args, settings, { ...options, env: { PATH, ...options.env } });
}

async function convert(args: string[], folder: string, signal: AbortSignal, settings: Settings): Promise<void> {
  const { convertInJob, format } = settings.images;
  if (convertInJob === false) {
    const gentle = format === 'sif' ? args.toSpliced(1, 0, `--mksquashfs-args=-processors ${LOGIN_NODE_CORES}`) : args;
    await runApptainer(gentle, settings, { signal, cwd: folder, env: { TMPDIR: process.env.APPTAINER_TMPDIR ?? process.env.TMPDIR } });
    return;
  }
  const flavor = convertInJob === true ? {} : convertInJob;
  await runShortJob({ name: 'podferry-convert', flavor, folder, signal, command: (node) => [node.apptainer ?? 'apptainer', ...args] }, settings);
}

/** Where images come from, and how this site converts them. */
export function imageOptionsOf(settings: Settings): ImageOptions {
  const { aliases, format, insecureRegistries, maxSize, directory = join(settings.directory, 'images') } = settings.images;
  return {
    aliases,
    format,
    insecureRegistries,
    directory,
    maxBytes: parseQuantity(maxSize),
    architecture: settings.images.architecture ?? ARCHITECTURES[process.arch] ?? process.arch,
    convert: (args, folder, signal) => convert(args, folder, signal, settings),
  };
}
