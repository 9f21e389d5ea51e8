import type { Pod, PodReport } from '../../provider/index.js';
import { replacing, sameJson } from '../kube/patch.js';
import { conditionOf, type PodCondition } from './conditions.js';
import type { PodStatus } from './container-status.js';

const KEYED_LISTS = ['hostIPs', 'podIPs'];

const says = (condition: PodCondition | undefined): unknown[] => [
  condition?.status,
  condition?.reason,
  condition?.message,
];

/** In a merge patch only null removes what was there. */
const replacingWords = (condition: PodCondition): object => ({
  ...condition,
  reason: condition.reason ?? null,
  message: condition.message ?? null,
});

/** The strategic merge patch that gives a pod the wanted fields and touches no others, or undefined if it has them. */
export function statusPatch(pod: Pod, wanted: PodStatus): Record<string, unknown> | undefined {
  const { conditions = [], observedGeneration, ...fields } = wanted;
  const present = (pod.status ?? {}) as Record<string, unknown>;
  const patch: Record<string, unknown> = {};
  for (const [key, value] of Object.entries(fields)) {
    if (sameJson(value, present[key])) continue;
    const replacesList = KEYED_LISTS.includes(key) && value && present[key];
    patch[key] = replacesList ? replacing(value as object[]) : (value ?? null);
  }
  const isNews = (own: PodCondition): boolean => !sameJson(says(own), says(conditionOf(pod, own.type)));
  const isOld = (own: PodCondition): boolean => conditionOf(pod, own.type)?.observedGeneration !== observedGeneration;
  // Deletion raises the generation too, which is not worth a write of its own.
  const isBehind = observedGeneration !== pod.status?.observedGeneration && !pod.metadata.deletionTimestamp;
  if (Object.keys(patch).length === 0 && !isBehind && !conditions.some(isNews)) return undefined;
  const changed = conditions.filter((condition) => isNews(condition) || isOld(condition));
  if (changed.length > 0) patch.conditions = changed.map(replacingWords);
  return { ...patch, observedGeneration };
}

export function detailAnnotations(report: PodReport | undefined): Record<string, string> {
  const details = Object.entries(report?.details ?? {});
  return Object.fromEntries(details.map(([key, value]) => [`podferry/${key}`, value]));
}

/** The report's details that the pod does not show yet, or undefined if it shows them all. */
export function annotationPatch(pod: Pod, report: PodReport | undefined): Record<string, string> | undefined {
  const present = pod.metadata.annotations ?? {};
  const lacking = Object.entries(detailAnnotations(report)).filter(([key, value]) => present[key] !== value);
  return lacking.length > 0 ? Object.fromEntries(lacking) : undefined;
}
