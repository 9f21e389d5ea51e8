import { z } from 'zod';
import type { NetworkCall } from '../../common/network/protocol.js';
import { isUnroutable } from '../../common/network/ranges.js';

const port = z.number().int().min(1).max(65535);
const routable = z.ipv4().refine((address) => !isUnroutable(address), 'no other machine has that address');
const route = z.object({ host: z.string().max(255), port, key: z.string().min(32).max(255) });

const runnerCall = z.discriminatedUnion('do', [
  z.object({ do: z.literal('api') }),
  z.object({ do: z.literal('join'), version: z.number(), direct: route }),
  z.object({ do: z.literal('listen'), ports: z.array(port) }),
  z.object({ do: z.literal('dial'), address: routable, port, mayGoDirect: z.boolean().optional() }),
  z.object({ do: z.literal('resolve'), query: z.base64(), server: routable.optional() }),
]);

const standInCall = z.object({ do: z.literal('accept'), port, from: z.string().max(255) });

export type RunnerCall = z.output<typeof runnerCall>;
export type StandInCall = z.output<typeof standInCall>;

function parsed<T extends NetworkCall>(schema: z.ZodType<T>, call: unknown): T {
  const { data, error } = schema.safeParse(call);
  if (data) return data;
  const [issue] = error?.issues ?? [];
  throw new Error(`the call is not valid at "${issue?.path.join('.')}": ${issue?.message}`);
}

export const parseRunnerCall = (call: unknown): RunnerCall => parsed(runnerCall, call);
export const parseStandInCall = (call: unknown): StandInCall => parsed(standInCall, call);
