import type { ResolvedPod, ResolvedVolume } from '../../provider/index.js';
import { buildPod } from '../unit.js';

/** Stays up until SIGTERM, and then exits with 0. It ends by itself in time, should a provider lose track of it. */
export const IDLE =
  'trap "exit 0" TERM; n=0; ' +
  'while [ $((n += 1)) -le 1500 ]; do sleep 0.2; [ -z "$PULSE" ] || printf . >> "$PULSE"; done';

/** A pod whose container, `main`, runs a shell script. */
export interface Sample {
  script?: string;
  args?: string[];
  env?: Record<string, string>;
  name?: string;
  stdin?: boolean;
  /** Whether an init container, `prepare`, runs first. */
  hasInit?: boolean;
  /** By mount path. */
  volumes?: Record<string, ResolvedVolume>;
}

export function samplePod(image: string, sample: Sample): ResolvedPod {
  const { script = IDLE, args, env, name, stdin, hasInit, volumes = {} } = sample;
  const mounts = Object.entries(volumes).map(([path, volume]) => ({
    volume: volume.name,
    path,
    readOnly: volume.kind === 'files',
  }));
  return buildPod({
    namespace: 'contract',
    name,
    initContainers: hasInit ? [{ name: 'prepare', image, command: ['sh', '-c', 'exit 0'] }] : [],
    containers: [{ image, command: ['sh', '-c', script, 'sh'], args, env, mounts, spec: { stdin } }],
    volumes: Object.values(volumes),
  });
}
