import { existsSync, readdirSync, realpathSync } from 'node:fs';
import type { HostMount } from '../process/launcher.js';

/** InfiniBand, Slingshot and Omni-Path, and the drivers that copy between processes or from a GPU. */
const FABRIC = /^(infiniband|cxi\d*|hfi1.*|xpmem|knem|gdrdrv)$/;

/** Mounts for those of these paths that the host has, each at its own place. */
export const mountsInPlace = (paths: (string | undefined)[]): HostMount[] =>
  paths.flatMap((path) => (path && existsSync(path) ? [{ source: realpathSync(path), destination: path }] : []));

/** Apptainer's small /dev lacks these, and without them MPI and NCCL fall back to TCP without a word. */
export function fabricDevices(): HostMount[] {
  const names = readdirSync('/dev').filter((name) => FABRIC.test(name));
  return mountsInPlace(names.map((name) => `/dev/${name}`));
}

/** Apptainer has no option for Intel's GPUs. Slurm sets this variable for a job that was given some. */
export const intelGpuDevices = (): HostMount[] => (process.env.ZE_AFFINITY_MASK ? mountsInPlace(['/dev/dri']) : []);
