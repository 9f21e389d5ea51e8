import { parseQuantity } from 'podferry';
import type { ImageOptions } from 'podferry/runner';
import type { ComputeNode, Flavor, Settings } from './options.js';
import { runShortJob } from './short-job.js';

/** A site's default memory is often too little for mksquashfs. */
const JOB_SIZE = { cpu: '2', memory: '4Gi' };
/** Unless the site's defaults have a time, which its partition is known to allow. */
const JOB_MINUTES = '60';

function convertInJob(chosen: Flavor, settings: Settings): ImageOptions['convert'] {
  const { tmpDirectory } = settings.images;
  const flavor = { ...JOB_SIZE, time: settings.defaults.time ?? JOB_MINUTES, ...chosen };
  const prefix = tmpDirectory ? ['env', `APPTAINER_TMPDIR=${tmpDirectory}`, `SINGULARITY_TMPDIR=${tmpDirectory}`] : [];
  return async (args, folder, signal) => {
    const command = (node: ComputeNode): string[] => [...prefix, node.apptainer ?? 'apptainer', ...args];
    await runShortJob({ name: 'podferry-convert', flavor, folder, signal, command }, settings);
  };
}

/** Where images come from, and how this site converts them. */
export function imageOptionsOf(settings: Settings): ImageOptions {
  const { images } = settings;
  const { aliases, directory, tmpDirectory, format, architecture, allowedRegistries, insecureRegistries } = images;
  const flavor = images.convertInJob === true ? {} : images.convertInJob;
  return {
    aliases,
    directory,
    tmpDirectory,
    format,
    architecture,
    allowedRegistries,
    insecureRegistries,
    maxBytes: parseQuantity(images.maxSize),
    maxUnpackedBytes: images.maxUnpackedSize === undefined ? undefined : parseQuantity(images.maxUnpackedSize),
    convert: flavor ? convertInJob(flavor, settings) : settings.apptainer,
  };
}
