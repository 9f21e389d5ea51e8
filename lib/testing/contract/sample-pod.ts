import { randomUUID } from 'node:crypto';
import type { ResolvedContainer, ResolvedPod, ResolvedVolume } from '../../provider/index.js';

/** Stays up until SIGTERM, and then exits with 0. It ends by itself in time, should a faulty provider lose track of it. */
export const IDLE =
  'trap "exit 0" TERM; n=0; while [ $((n += 1)) -le 1500 ]; do sleep 0.2; [ -z "$PULSE" ] || printf . >> "$PULSE"; done';

/** A pod of one container, `main`, that runs a shell script. */
export interface Sample {
  script?: string;
  args?: string[];
  env?: Record<string, string>;
  name?: string;
  stdin?: boolean;
  /** By mount path. */
  volumes?: Record<string, ResolvedVolume>;
}

export function samplePod(
  image: string,
  { script = IDLE, args = [], env = {}, name, stdin, volumes = {} }: Sample,
): ResolvedPod {
  const uid = randomUUID();
  const metadata = { uid, namespace: 'contract', name: name ?? `pod-${uid.slice(0, 8)}` };
  const command = ['sh', '-c', script, 'sh'];
  const mounts = Object.entries(volumes).map(([path, volume]) => ({
    volume: volume.name,
    path,
    readOnly: volume.kind === 'files',
  }));
  const container: ResolvedContainer = { name: 'main', image, command, args, env, mounts };
  const spec = {
    restartPolicy: 'Never',
    terminationGracePeriodSeconds: 30,
    containers: [{ name: 'main', image, command, args, stdin }],
  };
  return {
    ...metadata,
    pod: {
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { ...metadata, creationTimestamp: new Date().toISOString() },
      spec,
    },
    restartPolicy: 'Never',
    initContainers: [],
    containers: [container],
    volumes: Object.values(volumes),
    pullCredentials: [],
  };
}
