import { hasEnded } from '../../pod-spec/pods.js';
import type { Cause, Pod } from '../../provider/index.js';
import type { Predecessor } from '../registration/election.js';
import type { PodState } from './pod-state.js';

/** Stands for the backend of a provider without `backendId`, and of pods that record none. */
export const UNNAMED_BACKEND = 'unnamed';
/** On the Node, it names a backend that is gone for good. */
export const WRITE_OFF_ANNOTATION = 'podferry/write-off';
export const BACKEND_CLASH = 'BackendClash';

const adviceFor = (nodeName: string, held: string): string =>
  "Check the provider's settings (such as the executor's directory), and that no other process uses this node name. " +
  `If that backend is gone for good, run: kubectl annotate node ${nodeName} ${WRITE_OFF_ANNOTATION}=${held}`;

/** What a pod shows while the provider stands for another backend than the one that took it. */
export const heldElsewhere = (nodeName: string, held: string, present: string): Cause => ({
  reason: BACKEND_CLASH,
  message:
    `The state of this pod is unknown: the backend ${held} took it, but the node now reaches the backend ` +
    `${present}, so it leaves the pod alone. ${adviceFor(nodeName, held)}`,
});

/** The backend to which a process that crashed may have given this pod, just before it would have said so. */
export function mayHaveTaken(predecessor: Predecessor | undefined, { metadata, status }: Pod): string | undefined {
  if (!predecessor || predecessor.backend === UNNAMED_BACKEND || status?.startTime) return undefined;
  return Date.parse(metadata.creationTimestamp ?? '') <= predecessor.actedUntil ? predecessor.backend : undefined;
}

/** A call for a pod was not made, since the provider stands for another backend. */
export class OtherBackendError extends Error {
  override readonly name = 'OtherBackendError';
}

/** Whose the node's live pods are, seen from one backend. */
export interface Census {
  /** The backend that the provider stands for. */
  backend: string;
  /** Says which other backends hold pods, if any do. No new pod starts then, so that a slip does not split them. */
  clash: string | undefined;
  /** The backends whose process should act in place of this one. */
  awaited: string[];
}

const isLive = ({ pod, handedOver, released, gone }: PodState): boolean =>
  handedOver && !released && !gone && !hasEnded(pod);

export function takeCensus(states: PodState[], backend: string, nodeName: string): Census {
  const holders = states.filter(isLive).map((state) => state.backend ?? UNNAMED_BACKEND);
  const others = [...new Set(holders)].filter((holder) => holder !== backend).sort();
  const [first] = others;
  if (first === undefined) return { backend, clash: undefined, awaited: [] };
  const clash =
    `Backends clash: ${others.join(' and ')} took pods of this node, but this process reaches ${backend}. ` +
    `It leaves those pods alone, and starts no others. ${adviceFor(nodeName, first)}`;
  const awaited = holders.includes(backend) ? [] : others.filter((other) => other !== UNNAMED_BACKEND);
  return { backend, clash, awaited };
}
