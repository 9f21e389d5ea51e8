import { z } from 'zod';
import { describeIssue } from '../../common/options.js';
import type { Pod } from '../../provider/index.js';

const name = z.string().min(1);
const podSchema = z.object({
  metadata: z.object({ uid: name, namespace: name, name }),
  spec: z.object({ containers: z.array(z.object({ name })) }),
});

/** Throws unless a caller of `source` gave a whole Pod. */
export function requirePod(value: unknown, source: string): asserts value is Pod {
  const { error } = podSchema.safeParse(value);
  if (error) throw new TypeError(`${source}: expected a Pod as the API server gives it: ${describeIssue(error)}`);
}

/** A copy as plain JSON, since the typed APIs give class instances with dates. */
export function plainPod(value: unknown, source: string): Pod {
  requirePod(value, source);
  return JSON.parse(JSON.stringify(value)) as Pod;
}
