import type { Pod } from '../provider/index.js';

/** How the kubelet names a pod in messages. */
export const podRef = ({ metadata }: Pod): string => `${metadata.name}_${metadata.namespace}(${metadata.uid})`;

/** Whole seconds as Go writes a duration: `40s`, `1m20s`, `5m0s`. */
export const goDuration = (seconds: number): string =>
  seconds < 60 ? `${seconds}s` : `${Math.floor(seconds / 60)}m${seconds % 60}s`;
