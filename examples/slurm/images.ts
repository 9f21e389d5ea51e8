import { parseQuantity } from 'podferry';
import type { ImageOptions } from 'podferry/runner';
import type { Flavor, Settings } from './options.js';
import { runShortJob } from './short-job.js';

const inJob =
  (flavor: Flavor, settings: Settings) =>
  async (args: string[], folder: string, signal: AbortSignal): Promise<void> => {
    await runShortJob(
      { name: 'podferry-convert', flavor, folder, signal, command: (node) => [node.apptainer ?? 'apptainer', ...args] },
      settings,
    );
  };

/** Where images come from, and how this site converts them. */
export function imageOptionsOf(settings: Settings): ImageOptions {
  const { aliases, directory, format, architecture, insecureRegistries, maxSize, convertInJob } = settings.images;
  const convert =
    convertInJob === false ? settings.apptainer : inJob(convertInJob === true ? {} : convertInJob, settings);
  return { aliases, directory, format, architecture, insecureRegistries, maxBytes: parseQuantity(maxSize), convert };
}
