export type { Bind, RanksPlan } from '../pod-dir/plan.js';
export { BatchProvider } from './batch-provider.js';
export type { BatchJob, BatchSystem, JobSettings, JobStart, Submission } from './batch-system.js';
export { checkVolumesDirectory } from './claims/check.js';
export type { ImageOptions, LocalImage } from './images/image-source.js';
export type { BatchOptions } from './options.js';
