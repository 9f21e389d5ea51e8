import { posix } from 'node:path';
import { z } from 'zod';

/** Safe as one part of a path and as an argument. Every UID and name that Kubernetes allows fits. */
export const nameSchema = z
  .string()
  .regex(/^[A-Za-z0-9][\w.-]{0,252}$/, 'expected a name of letters, digits, "-", "_" and "."');

export const innerPath = z
  .string()
  .regex(/^(?!\/)(?!(?:[^]*\/)?\.\.(?:\/|$))[^\0]*$/, 'expected a relative path without ".."');
export const base64Schema = z.string().regex(/^[A-Za-z0-9+/]*={0,2}$/, 'expected base64');

const rootedPath = z
  .string()
  .min(1)
  .refine((path) => !/^\.\.(\/|$)|\0/.test(posix.normalize(`./${path}`)), 'expected a path that stays under "/"');
const text = z.string().optional();
const count = z.number().int().min(0);
const named = z.array(z.object({ name: nameSchema }));
const handle = z.string().min(1).max(128);
const identity = { uid: nameSchema, namespace: nameSchema, name: nameSchema };

export const ownerSchema = z
  .object({
    node: z.string().regex(/^[a-z0-9][a-z0-9.-]{0,252}$/, 'expected the name of a node'),
    cluster: z.string().min(1).max(253),
  })
  .meta({ id: 'Owner' });

export const podSchema = z
  .object({
    metadata: z.object(identity),
    spec: z.object({
      containers: named,
      initContainers: named.optional(),
      ephemeralContainers: named.optional(),
      volumes: named.optional(),
    }),
  })
  .meta({ id: 'Pod', description: 'A whole core/v1 Pod. Only the names in it are checked.' });

export const podRefSchema = z.object({ ...identity, pod: podSchema.optional() }).meta({ id: 'PodRef' });

const containers = z.array(
  z
    .object({
      name: nameSchema,
      image: z.string(),
      command: z.array(z.string()),
      args: z.array(z.string()),
      env: z.record(z.string(), z.string()),
      workingDir: text,
      mounts: z.array(
        z.object({ volume: nameSchema, path: rootedPath, subPath: innerPath.optional(), readOnly: z.boolean() }),
      ),
      podIPMarker: text,
      targetContainer: nameSchema.optional(),
    })
    .meta({ id: 'ResolvedContainer' }),
);

const filesVolume = z
  .object({
    kind: z.literal('files'),
    name: nameSchema,
    files: z.array(
      z.object({
        path: innerPath.min(1),
        data: base64Schema,
        mode: count.max(0o7777),
        expiresAt: text,
      }),
    ),
  })
  .meta({ id: 'FilesVolume' });

const pullCredentials = z
  .array(z.object({ registry: z.string(), username: z.string(), password: z.string() }))
  .meta({ id: 'PullCredentials' });

const claimSource = z
  .discriminatedUnion('kind', [
    z.object({ kind: z.literal('created'), handle }),
    z.object({ kind: z.literal('path'), path: rootedPath }),
    z.object({ kind: z.literal('unbound'), message: z.string() }),
  ])
  .meta({ id: 'ClaimSource' });

export const resolvedPodSchema = z
  .object({
    ...identity,
    pod: podSchema,
    restartPolicy: z.enum(['Always', 'OnFailure', 'Never']),
    initContainers: containers,
    containers,
    ephemeralContainers: containers.optional(),
    volumes: z.array(
      z.discriminatedUnion('kind', [
        filesVolume,
        z.object({
          kind: z.literal('emptyDir'),
          name: nameSchema,
          memory: z.boolean(),
          sizeLimitBytes: z.number().min(0).optional(),
        }),
        z.object({ kind: z.literal('hostPath'), name: nameSchema, path: rootedPath, type: z.string() }),
        z.object({ kind: z.literal('claim'), name: nameSchema, claimName: nameSchema, source: claimSource.optional() }),
      ]),
    ),
    pullCredentials,
    network: z.object({ mode: z.enum(['host', 'cluster']), apiServerHost: text }).optional(),
  })
  .meta({ id: 'ResolvedPod' });

export const podUpdateSchema = z
  .object({
    volumes: z.array(filesVolume),
    containers,
    ephemeralContainers: containers.optional(),
    pullCredentials: pullCredentials.optional(),
    pod: podSchema.optional(),
  })
  .meta({ id: 'PodUpdate' });

export const logOptionsSchema = z
  .object({
    attempt: count,
    previous: z.boolean(),
    follow: z.boolean(),
    timestamps: z.boolean(),
    tailLines: z.number().min(0).optional(),
    sinceTime: text,
  })
  .meta({ id: 'LogOptions' });

export const wantedStreamsSchema = z
  .object({ stdin: z.boolean(), stdout: z.boolean(), stderr: z.boolean(), tty: z.boolean() })
  .meta({ id: 'WantedStreams' });

export const eventSchema = z
  .object({ reason: z.string(), message: z.string(), type: z.enum(['Normal', 'Warning']), container: text })
  .meta({ id: 'PodEvent' });

export const volumeRequestSchema = z.object({ ...identity, bytes: z.number().min(0) }).meta({ id: 'VolumeRequest' });
export const createdVolumeSchema = z.object({ handle, location: text }).meta({ id: 'CreatedVolume' });
export const volumeRefSchema = z.object({ uid: nameSchema, handle }).meta({ id: 'VolumeRef' });

export const podStatsSchema = z
  .object({
    uid: nameSchema,
    containers: z.array(
      z.object({ name: z.string(), time: z.string(), cpuSeconds: z.number(), memoryBytes: z.number() }),
    ),
  })
  .meta({ id: 'PodStats' });
