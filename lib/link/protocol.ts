import { z } from 'zod';
import { messageOf } from '../common/logger.js';
import { ERROR_CODES, findProviderError, ProviderError, type ResolvedVolume } from '../provider/index.js';
import {
  eventSchema,
  logOptionsSchema,
  nameSchema,
  nodeStatusSchema,
  ownerSchema,
  podRefSchema,
  podStatsSchema,
  podUpdateSchema,
  reportSchema,
  resolvedPodSchema,
} from './schemas.js';

export const PATHS = {
  capabilities: '/podferry/v1/capabilities',
  calls: '/podferry/v1/calls',
  streams: '/podferry/v1/streams',
};

export const MAX_CALLS_PER_BATCH = 256;
export const DEFAULT_HEARTBEAT_SECONDS = 10;
/** On standard output, the executor prints this line before its first frame. What comes earlier is a login's noise. */
export const GREETING = '\npodferry-stdio/1\n';

const nothing = z.object({});
const none = z.null();
const pod = podRefSchema;
const container = nameSchema;
const wanted = z
  .object({ stdin: z.boolean(), stdout: z.boolean(), stderr: z.boolean(), tty: z.boolean() })
  .meta({ id: 'WantedStreams' });

/** The methods that travel in batches. */
export const CALLS = {
  createPod: { params: z.object({ pod: resolvedPodSchema }), result: none },
  deletePod: { params: z.object({ pod }), result: none },
  listPods: { params: z.object({ handedOver: z.array(pod) }), result: z.array(reportSchema) },
  features: { params: nothing, result: z.array(z.string()) },
  stopPod: { params: z.object({ pod, graceSeconds: z.number() }), result: none },
  updatePod: { params: z.object({ pod, update: podUpdateSchema }), result: none },
  watchPods: { params: nothing, result: none },
  nodeStatus: { params: nothing, result: nodeStatusSchema },
  stats: { params: nothing, result: z.array(podStatsSchema) },
};

/** The methods that take a WebSocket each. */
export const STREAMS = {
  logs: { params: z.object({ pod, container, options: logOptionsSchema }), result: none },
  exec: { params: z.object({ pod, container, command: z.array(z.string()).min(1), wanted }), result: z.number().int() },
  attach: { params: z.object({ pod, container, wanted }), result: none },
  portForward: { params: z.object({ pod, port: z.number().int().min(1).max(65535) }), result: none },
};

export type CallMethod = keyof typeof CALLS;
export type StreamMethod = keyof typeof STREAMS;
export type Method = CallMethod | StreamMethod;
export type Params<M extends Method> = z.input<(typeof CALLS & typeof STREAMS)[M]['params']>;
export type Result<M extends Method> = z.input<(typeof CALLS & typeof STREAMS)[M]['result']>;

export const heartbeatSchema = z.number().min(0.05).max(600);
const callId = z.number().int().min(0);
const failureSchema = z
  .object({ message: z.string(), code: z.string().optional(), reason: z.string().optional() })
  .meta({ id: 'Failure' });
const sender = { owner: ownerSchema, heartbeatSeconds: heartbeatSchema.optional() };
const answer = { event: eventSchema.optional(), result: z.unknown().optional(), error: failureSchema.optional() };

export const capabilitiesSchema = z
  .object({ methods: z.array(z.string()), maxBodyBytes: z.number().positive() })
  .meta({ id: 'Capabilities' });

export const batchSchema = z
  .object({
    ...sender,
    session: nameSchema,
    calls: z.array(z.object({ id: callId, method: nameSchema, params: z.unknown() })).max(MAX_CALLS_PER_BATCH),
    cancel: z.array(callId).optional(),
  })
  .meta({ id: 'Batch' });

export const lineSchema = z.object({ id: callId, report: reportSchema.optional(), ...answer }).meta({ id: 'Line' });

const side = z.number().int().min(0).max(65535);
const laneId = z.number().int().min(0).max(255);

export const controlSchema = z
  .object({
    open: z.object({ ...sender, method: nameSchema, params: z.unknown() }).optional(),
    opened: z.boolean().optional(),
    resize: z.object({ columns: side, rows: side }).optional(),
    ack: laneId.optional(),
    end: laneId.optional(),
    ...answer,
  })
  .meta({ id: 'Control' });

export type Capabilities = z.input<typeof capabilitiesSchema>;
export type Batch = z.input<typeof batchSchema>;
export type Line = z.input<typeof lineSchema>;
export type Control = z.input<typeof controlSchema>;
type Failure = z.input<typeof failureSchema>;

export function encodeError(error: unknown): Failure {
  const known = findProviderError(error);
  return known ? { message: known.message, code: known.code, reason: known.reason } : { message: messageOf(error) };
}

/** A code that this release does not know is an ordinary error, and so is retried. */
export function decodeError({ message, code, reason }: Failure): Error {
  const known = ERROR_CODES.find((candidate) => candidate === code);
  return known ? new ProviderError(known, message, { reason }) : new Error(message);
}

export const notSupported = (method: string): Error =>
  new ProviderError('NotSupported', `the executor's provider has no ${method}`);

type WireVolume = Params<'createPod'>['pod']['volumes'][number];
type Of<Volumes, V extends { kind: string }> = Extract<Volumes, { kind: V['kind'] }>;

export function encodeVolume<V extends ResolvedVolume>(volume: V): Of<WireVolume, V> {
  const base64 = (data: Uint8Array): string =>
    Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('base64');
  const files = volume.kind === 'files' && {
    files: volume.files.map((file) => ({ ...file, data: base64(file.data) })),
  };
  return { ...volume, ...files } as unknown as Of<WireVolume, V>;
}

export function decodeVolume<V extends WireVolume>(volume: V): Of<ResolvedVolume, V> {
  const files = volume.kind === 'files' && {
    files: volume.files.map((file) => ({ ...file, data: Buffer.from(file.data, 'base64') })),
  };
  return { ...volume, ...files } as unknown as Of<ResolvedVolume, V>;
}
