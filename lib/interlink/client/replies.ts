import { z } from 'zod';
import { isSidecar } from '../../pod-spec/pods.js';
import { isQuantity } from '../../pod-spec/quantity.js';
import type { ContainerReport, ContainerState, Pod, PodReport, Termination } from '../../provider/index.js';
import { nameSchema } from '../../link/schemas.js';
import { listOf, loose, timeSchema } from '../wire.js';

const text = z
  .string()
  .optional()
  .transform((value) => value || undefined);
const id = z
  .union([z.string(), z.number()])
  .optional()
  .transform((value = '') => String(value) || undefined);

const containerSchema = loose({
  name: z.string(),
  state: loose({
    waiting: loose({ reason: text, message: text }).optional(),
    running: loose({ startedAt: timeSchema }).optional(),
    terminated: loose({
      exitCode: z.number().int(),
      reason: text,
      message: text,
      startedAt: timeSchema,
      finishedAt: timeSchema,
    }).optional(),
  }).optional(),
  restartCount: z.number().int().min(0).optional(),
});

export const statusesSchema = listOf(
  loose({
    UID: z.string(),
    name: text,
    namespace: text,
    JID: id,
    containers: listOf(containerSchema),
    initContainers: listOf(containerSchema),
  }),
);

export const createdSchema = loose({ PodUID: text, PodJID: id });
export const listedSchema = z.object({ UID: nameSchema, name: nameSchema, namespace: nameSchema });

const amount = z.union([z.string(), z.number()]).optional();

export const pingSchema = loose({
  resources: loose({
    cpu: amount,
    memory: amount,
    pods: amount,
    accelerators: listOf(loose({ resourceType: z.string(), available: amount })),
  }),
});

export type Status = z.output<typeof statusesSchema>[number];

export function capacityOf({
  resources: { accelerators, ...plain },
}: z.output<typeof pingSchema>): Record<string, string> {
  const amounts = [
    ...Object.entries(plain),
    ...accelerators.map(({ resourceType, available }) => [resourceType, available] as const),
  ];
  return Object.fromEntries(
    amounts.map(([name, value]) => [name, String(value)] as const).filter(([, value]) => isQuantity(value)),
  );
}

/** A container without a state is left out: that is how a plugin says that it does not know the pod. */
export function statedContainers({ initContainers, containers }: Status): ContainerReport[] {
  return [...initContainers, ...containers].flatMap(
    ({ name, restartCount, state: { terminated, running, waiting } = {} }) => {
      const state = (terminated && { terminated }) ?? (running && { running }) ?? (waiting && { waiting });
      return state ? [{ name, state, restartCount }] : [];
    },
  );
}

const ASSUMED: ContainerState = {
  terminated: { exitCode: 0, message: 'the interLink plugin does not report init containers' },
};

/** The Slurm plugin can give exit code 0 for a job that Slurm killed. */
const isKilled = ({ reason }: Termination): boolean => reason === 'OOMKilled' || reason === 'SlurmJobTimeout';

/** What the stated containers say of the pod. */
export function progressOf(stated: ContainerReport[], { spec }: Pod): Pick<PodReport, 'containers' | 'failure'> {
  const states = new Map(stated.map(({ name, state }) => [name, state]));
  const hasBegun = spec.containers.some(({ name }) => !('waiting' in (states.get(name) ?? { waiting: {} })));
  const unstated = hasBegun
    ? (spec.initContainers?.filter((container) => !states.has(container.name) && !isSidecar(container)) ?? [])
    : [];
  const containers = [...unstated.map(({ name }) => ({ name, state: ASSUMED })), ...stated];
  const ends = stated.flatMap(({ state }) => ('terminated' in state ? [state.terminated] : []));
  const reason = ends.length === stated.length ? ends.find(isKilled)?.reason : undefined;
  return { containers, ...(reason && { failure: { reason, message: `the backend ended the job: ${reason}` } }) };
}
