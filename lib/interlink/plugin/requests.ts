import { z } from 'zod';
import type { Pod } from '../../provider/index.js';
import { base64Schema, innerPath, nameSchema, podSchema } from '../../link/schemas.js';
import { listOf, loose, timeSchema } from '../wire.js';

/** Go writes null where the API server would leave a field out. */
const withoutNulls = (value: unknown): unknown =>
  JSON.parse(JSON.stringify(value ?? null), (_key, item: unknown) => item ?? undefined);

const items = z.object({ items: z.array(z.object({ path: innerPath })).optional() }).optional();
const sources = { secret: items, configMap: items, downwardAPI: items };
const volume = z.object({
  ...sources,
  projected: z.object({ sources: z.array(z.object(sources)).optional() }).optional(),
});
const volumePaths = z.object({ spec: z.object({ volumes: z.array(volume).optional() }) });

/** The whole Pod, once its names and paths have been checked. */
export const wholePodSchema = z.preprocess(
  withoutNulls,
  z.custom<Pod>().superRefine((pod, ctx) => {
    const { issues = [] } = podSchema.safeParse(pod).error ?? volumePaths.safeParse(pod).error ?? {};
    for (const { path, message } of issues) ctx.addIssue({ code: 'custom', path, message });
  }),
);

const objectsOf = (values: z.ZodString): z.ZodType<SentObject[]> =>
  listOf(
    loose({
      metadata: z.object({ name: z.string() }),
      data: z.record(innerPath, values).optional(),
      binaryData: z.record(innerPath, base64Schema).optional(),
    }),
  );

/** A Secret, a ConfigMap, or the made-up ConfigMap that holds a projected volume's files. */
export interface SentObject {
  metadata: { name: string };
  data?: Record<string, string>;
  binaryData?: Record<string, string>;
}

const objects = { configMaps: objectsOf(z.string()), secrets: objectsOf(base64Schema) };

/**
 * A node sends the objects beside the pod, and an API server under each container. Releases before 0.5 wrap the body in
 * an array.
 */
export const createSchema = z
  .preprocess(
    (body) => (Array.isArray(body) && body.length === 1 ? (body[0] as unknown) : body),
    loose({
      pod: wholePodSchema,
      ...objects,
      projectedVolumesMaps: objects.configMaps,
      container: listOf(loose({ ...objects, projectedVolumeMaps: objects.configMaps })),
      jobScriptURL: z.string().optional(),
      jobScript: z.string().optional(),
    }),
  )
  .transform(({ pod, container, jobScript, jobScriptURL, ...own }) => ({
    pod,
    hasJobScript: Boolean(jobScript) || Boolean(jobScriptURL),
    configmap: [own, ...container].flatMap(({ configMaps }) => configMaps),
    secret: [own, ...container].flatMap(({ secrets }) => secrets),
    projected: [...own.projectedVolumesMaps, ...container.flatMap(({ projectedVolumeMaps }) => projectedVolumeMaps)],
  }));

export type CreateRequest = z.output<typeof createSchema>;

/** Zero means not set. */
const amount = z
  .number()
  .int()
  .min(0)
  .max(2 ** 40)
  .optional()
  .transform((value) => value || undefined);
const flag = z.boolean().default(false);

export const logsSchema = loose({
  Namespace: nameSchema,
  PodUID: nameSchema,
  PodName: nameSchema,
  ContainerName: nameSchema.or(z.literal('')).optional(),
  Opts: loose({
    Tail: amount,
    Bytes: amount,
    LimitBytes: amount,
    SinceSeconds: amount,
    SinceTime: timeSchema,
    Timestamps: flag,
    Follow: flag,
    Previous: flag,
  }).prefault({}),
});
