import { replacing, sameJson } from '../kube/patch.js';
import type { Pod } from '../../provider/index.js';
import { type Condition, conditionOf } from './conditions.js';
import type { PodStatus } from './container-status.js';

const KEYED_LISTS = ['hostIPs', 'podIPs'];

const says = (condition: Condition | undefined): unknown[] => [
  condition?.status,
  condition?.reason,
  condition?.message,
];

/** The strategic merge patch that gives a pod the wanted fields and touches no others, or undefined if it has them. */
export function statusPatch(pod: Pod, wanted: PodStatus): Record<string, unknown> | undefined {
  const { conditions = [], observedGeneration, ...fields } = wanted;
  const present = (pod.status ?? {}) as Record<string, unknown>;
  const patch: Record<string, unknown> = {};
  for (const [key, value] of Object.entries(fields)) {
    if (sameJson(value, present[key])) continue;
    patch[key] = KEYED_LISTS.includes(key) && value && present[key] ? replacing(value as object[]) : (value ?? null);
  }
  const isNews = (condition: Condition): boolean => !sameJson(says(condition), says(conditionOf(pod, condition.type)));
  // Deletion raises the generation too, which is not worth a write of its own.
  const isBehind = observedGeneration !== pod.status?.observedGeneration && !pod.metadata.deletionTimestamp;
  if (Object.keys(patch).length === 0 && !isBehind && !conditions.some(isNews)) return undefined;
  const changed = conditions.filter(
    (condition) => isNews(condition) || conditionOf(pod, condition.type)?.observedGeneration !== observedGeneration,
  );
  if (changed.length > 0) {
    patch.conditions = changed.map((condition) => ({
      ...condition,
      reason: condition.reason ?? null,
      message: condition.message ?? null,
    }));
  }
  return { ...patch, observedGeneration };
}
