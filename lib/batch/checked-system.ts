import { z } from 'zod';
import { parseOptions } from '../common/options.js';
import { inSpan } from '../common/tracing.js';
import { ProviderError } from '../provider/index.js';
import type { BatchJob, BatchSystem, JobSettings } from './batch-system.js';
import type { BatchMetrics } from './metrics.js';

/** `null` is taken for absent, as in a report. */
const optional = <T>(schema: z.ZodType<T>): z.ZodType<T | undefined> =>
  schema.nullish().transform((value) => value ?? undefined);

const cause = z.object({ reason: z.string(), message: z.string() });
const words = z.array(z.string());
const idSchema = z.string().trim().min(1);

const jobSchema = z.object({
  id: idSchema,
  // The account's other jobs may have none.
  directory: optional(z.string()).transform((path) => path ?? ''),
  state: z.enum(['queued', 'running', 'ended']),
  host: optional(z.string()),
  cause: optional(cause),
  disruption: optional(z.boolean()),
  expectedStart: optional(z.string().refine((time) => !Number.isNaN(Date.parse(time)), 'expected an RFC 3339 time')),
  details: optional(z.record(z.string(), z.string())),
} satisfies Record<keyof BatchJob, z.ZodType>);
const jobsSchema = z.array(jobSchema);

const bind = z.strictObject({ source: z.string(), destination: z.string(), readOnly: z.boolean().optional() });
const apptainer = z.strictObject({
  program: z.string().optional(),
  options: words.optional(),
  binds: z.array(bind).optional(),
  mappedRoot: z.boolean().optional(),
});

const settingsSchema = z.strictObject({
  apptainer: apptainer.optional(),
  env: z.record(z.string(), z.string()).optional(),
  passEnv: words.optional(),
  scratch: z.string().optional(),
  logBytes: z.number().positive().optional(),
  address: z.string().optional(),
  portWaitSeconds: z.number().min(0).optional(),
  ranks: z.looseObject({ container: z.string(), launch: words }).optional(),
  endTimeCommand: words.optional(),
  imagePrefix: z.string().optional(),
  architecture: z.string().optional(),
  warnings: z.array(cause).optional(),
} satisfies Record<keyof JobSettings, z.ZodType>);

/** The same batch system, with each call timed and each answer checked. A wrong answer is an error, never a verdict. */
export function checkedSystem(system: BatchSystem, metrics: BatchMetrics): BatchSystem {
  const { name } = system;
  const source = (call: string): string => `what ${call}() of ${name} gave`;
  const timed = async <T>(call: string, schema: z.ZodType<T>, work: () => Promise<unknown> | undefined): Promise<T> =>
    metrics.time(call, async () => parseOptions(schema, await work(), source(call)));
  const checked: BatchSystem = {
    name,
    submit(submission, signal) {
      const { uid, namespace, name: podName } = submission.pod;
      const attributes = { 'k8s.pod.uid': uid, 'k8s.pod.name': podName, 'k8s.namespace.name': namespace };
      return inSpan('submit job', attributes, () => timed('submit', idSchema, () => system.submit(submission, signal)));
    },
    list: (signal) => timed('list', jobsSchema, () => system.list(signal)),
    cancel: (ids, signal) => metrics.time('cancel', () => system.cancel(ids, signal)),
    label: system.label?.bind(system),
    settings(pod) {
      const given = system.settings?.(pod) ?? {};
      if (given instanceof Promise) throw new ProviderError('Rejected', `settings() of ${name} must not be async`);
      return parseOptions(settingsSchema, given, source('settings'));
    },
  };
  if (system.find) checked.find = (job, signal) => timed('find', optional(jobSchema), () => system.find?.(job, signal));
  if (system.history) {
    checked.history = (jobs, signal) => timed('history', jobsSchema, () => system.history?.(jobs, signal));
  }
  if (system.hasFailedToLaunch) {
    checked.hasFailedToLaunch = (job, start, signal) =>
      timed('hasFailedToLaunch', z.boolean(), () => system.hasFailedToLaunch?.(job, start, signal));
  }
  if (system.capacity) {
    const amounts = z.record(z.string(), z.string());
    checked.capacity = (signal) => timed('capacity', amounts, () => system.capacity?.(signal));
  }
  return checked;
}
