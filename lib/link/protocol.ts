import { z } from 'zod';
import { messageWithCauses } from '../common/logger.js';
import { ERROR_CODES, findProviderError, ProviderError } from '../provider/index.js';
import { wireReportSchema } from './methods.js';
import { eventSchema, nameSchema, ownerSchema } from './schemas.js';

export const PATHS = {
  capabilities: '/podferry/v1/capabilities',
  calls: '/podferry/v1/calls',
  streams: '/podferry/v1/streams',
  health: '/healthz',
  metrics: '/metrics',
};

export const MAX_CALLS_PER_BATCH = 256;
export const DEFAULT_HEARTBEAT_SECONDS = 10;
/** On standard output, the executor prints this line before its first frame. What comes earlier is a login's noise. */
export const GREETING = '\npodferry-stdio/1\n';

export const heartbeatSchema = z.number().min(0.05).max(600);
const callId = z.number().int().min(0);
const wireErrorSchema = z
  .object({ message: z.string(), code: z.string().optional(), reason: z.string().optional() })
  .meta({ id: 'Failure' });
const sender = { owner: ownerSchema, heartbeatSeconds: heartbeatSchema.optional() };
const answer = { event: eventSchema.optional(), result: z.unknown().optional(), error: wireErrorSchema.optional() };

const invocationSchema = z.object({
  method: nameSchema,
  params: z.unknown(),
  backend: z.string().optional().meta({ description: 'The backend that the caller means, as backendId named it.' }),
  trace: z.record(z.string(), z.string()).optional().meta({ description: 'Trace context, such as traceparent.' }),
});

export const capabilitiesSchema = z
  .object({ methods: z.array(z.string()), maxBodyBytes: z.number().positive() })
  .meta({ id: 'Capabilities' });

export const batchSchema = z
  .object({
    ...sender,
    session: nameSchema,
    calls: z.array(invocationSchema.extend({ id: callId })).max(MAX_CALLS_PER_BATCH),
    cancel: z.array(callId).optional(),
  })
  .meta({ id: 'Batch' });

export const lineSchema = z.object({ id: callId, report: wireReportSchema.optional(), ...answer }).meta({ id: 'Line' });

/** What a line must be to be read at all. A bad report or event must not end a request that other pods share. */
export const readableLineSchema = lineSchema.omit({ report: true, event: true });

const terminalSide = z.number().int().min(0).max(65535);
const streamNumber = z.number().int().min(0).max(255);

export const controlSchema = z
  .object({
    open: invocationSchema.extend(sender).optional(),
    opened: z.boolean().optional(),
    resize: z.object({ columns: terminalSide, rows: terminalSide }).optional(),
    ack: streamNumber.optional(),
    end: streamNumber.optional(),
    ...answer,
  })
  .meta({ id: 'Control' });

/** One call of a method, on either route. */
export type Invocation = z.input<typeof invocationSchema>;
export type Capabilities = z.input<typeof capabilitiesSchema>;
export type Batch = z.input<typeof batchSchema>;
export type ReplyLine = z.input<typeof lineSchema>;
export type SocketMessage = z.input<typeof controlSchema>;
type WireError = z.input<typeof wireErrorSchema>;

export function encodeError(error: unknown): WireError {
  const known = findProviderError(error);
  if (!known) return { message: messageWithCauses(error) };
  const { message, code, reason } = known;
  return { message: String(message), code, reason: typeof reason === 'string' ? reason : undefined };
}

/** A code that this release does not know is an ordinary error, and so is retried. */
export function decodeError({ message, code, reason }: WireError): Error {
  const known = ERROR_CODES.find((candidate) => candidate === code);
  return known ? new ProviderError(known, message, { reason }) : new Error(message);
}

export const notSupported = (method: string): Error =>
  new ProviderError('NotSupported', `the executor's provider has no ${method}`);
