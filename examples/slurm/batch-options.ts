import type { Logger } from 'podferry';
import type { BatchOptions } from 'podferry/runner';
import { imageOptionsOf } from './images.js';
import type { Settings } from './options.js';

/** The part of the settings that any `BatchProvider` has. */
export function batchOptionsOf(settings: Settings, logger: Logger | undefined): BatchOptions {
  const { directory, allowedFolders, claims, pollSeconds, executorAddress, volumesDirectory } = settings;
  const computeNodes = [settings, ...Object.values(settings.partitions)];
  return {
    directory,
    volumesDirectory,
    allowedFolders,
    scratchFolders: computeNodes.flatMap(({ scratch }) => scratch ?? []),
    claims,
    pollSeconds,
    executorAddress,
    logger,
    images: imageOptionsOf(settings),
  };
}
