import { posix } from 'node:path';
import { z } from 'zod';
import type { PlannedImage } from '../../pod-dir/plan.js';
import { UnusableImageError } from './limits.js';

/** What an image says about how to run it. */
export type ImageConfig = Omit<PlannedImage, 'path' | 'id'>;

const words = z.array(z.string());

/** The same, as the cache stores it. */
export const imageConfigSchema = z.object({
  entrypoint: words.optional(),
  cmd: words.optional(),
  env: words.optional(),
  native: z.boolean().optional(),
  workingDir: z.string().optional(),
  user: z.string().optional(),
  volumes: words.optional(),
  stopSignal: z.string().optional(),
}) satisfies z.ZodType<ImageConfig>;

const ociSchema = z.object({
  Entrypoint: words.nullish(),
  Cmd: words.nullish(),
  Env: words.nullish(),
  WorkingDir: z.string().nullish(),
  User: z.string().nullish(),
  Volumes: z.record(z.string(), z.unknown()).nullish(),
  StopSignal: z.string().nullish(),
});

/** Reads the `config` object of an OCI image. */
export function fromOci(config: unknown): ImageConfig {
  const { data, error } = ociSchema.safeParse(config ?? {});
  if (!data) {
    throw new UnusableImageError(`the image's configuration is malformed at ${String(error.issues[0]?.path[0])}`);
  }
  const entrypoint = data.Entrypoint ?? [];
  // `ENTRYPOINT [""]` is how a Dockerfile clears that of its base.
  const isCleared = entrypoint.length === 1 && entrypoint[0] === '';
  const volumes = new Set(Object.keys(data.Volumes ?? {}).map((path) => posix.resolve('/', path)));
  volumes.delete('/');
  return {
    entrypoint: isCleared ? [] : entrypoint,
    cmd: data.Cmd ?? [],
    env: data.Env ?? [],
    workingDir: data.WorkingDir || undefined,
    user: data.User || undefined,
    volumes: volumes.size > 0 ? [...volumes].sort() : undefined,
    stopSignal: data.StopSignal || undefined,
  };
}

/** Reads an OCI image's whole configuration document. */
export function fromOciDocument(document: unknown): ImageConfig {
  if (typeof document !== 'object' || document === null) {
    throw new UnusableImageError("the image's configuration is not a JSON object");
  }
  return fromOci('config' in document ? document.config : undefined);
}
