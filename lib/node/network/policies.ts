import type { V1LabelSelector, V1NetworkPolicy } from '@kubernetes/client-node';
import { messageOf } from '../../common/logger.js';
import type { Pod, Wire } from '../../provider/index.js';
import type { KubeClient } from '../kube/client.js';
import { listAndWatch } from '../kube/watch.js';

const WATCH_SECONDS = 120;
const NAME_LABEL = 'kubernetes.io/metadata.name';

type Labels = Record<string, string>;
type Policy = Wire<V1NetworkPolicy>;

function selects({ matchLabels = {}, matchExpressions = [] }: V1LabelSelector, labels: Labels): boolean {
  const meets = ({ key, operator, values = [] }: (typeof matchExpressions)[number]): boolean => {
    const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
    const isListed = value !== undefined && values.includes(value);
    return (
      { In: isListed, NotIn: !isListed, Exists: value !== undefined, DoesNotExist: value === undefined }[operator] ??
      true
    );
  };
  return Object.entries(matchLabels).every(([key, value]) => labels[key] === value) && matchExpressions.every(meets);
}

/** Of a namespace's labels the node knows only the one with its name, so all other terms count as met. */
function maySelectNamespace({ matchLabels = {}, matchExpressions = [] }: V1LabelSelector, namespace: string): boolean {
  const byName = {
    matchLabels: { [NAME_LABEL]: matchLabels[NAME_LABEL] ?? namespace },
    matchExpressions: matchExpressions.filter(({ key }) => key === NAME_LABEL),
  };
  return selects(byName, { [NAME_LABEL]: namespace });
}

/**
 * The cluster applies policies to the stand-in, whose labels are not the pod's. This says how a policy would thereby
 * be bypassed, if it would: it selects the pod, or it lets the stand-in in where it keeps the pod out.
 */
export function bypassOf({ metadata, spec }: Policy, pod: Pod, standInLabels: Labels): string | undefined {
  const name = `NetworkPolicy ${metadata?.namespace}/${metadata?.name}`;
  const labels = pod.metadata.labels ?? {};
  const isLocal = metadata?.namespace === pod.metadata.namespace;
  if (isLocal && selects(spec?.podSelector ?? {}, labels)) return `${name} selects this pod`;
  // On the wire the field is `from`, which the client's types spell otherwise.
  const sources = (spec?.ingress ?? []).flatMap((rule) => (rule as { from?: typeof rule._from }).from ?? []);
  const peers = [...sources, ...(spec?.egress ?? []).flatMap((rule) => rule.to ?? [])];
  const admitsOnlyStandIn = peers.some(({ podSelector = {}, namespaceSelector }) => {
    const coversNamespace = namespaceSelector ? maySelectNamespace(namespaceSelector, pod.metadata.namespace) : isLocal;
    // A selector that asks for the stand-in's label means to admit remote pods.
    const admitsPod = selects(podSelector, { ...labels, ...standInLabels });
    return coversNamespace && selects(podSelector, standInLabels) && !admitsPod;
  });
  return admitsOnlyStandIn ? `${name} leaves this pod out by its labels` : undefined;
}

/** The NetworkPolicies of the whole cluster, since one in any namespace can name a pod as a peer. */
export class Policies {
  readonly #byUid = new Map<string | undefined, Policy>();
  readonly #standInLabels: Labels;
  /** Set until they have been listed. */
  problem: string | undefined = 'NetworkPolicies have not been read yet';

  constructor(standInLabels: Labels) {
    this.#standInLabels = standInLabels;
  }

  /** Resolves when the signal aborts. */
  run(client: KubeClient, onChange: () => void, signal: AbortSignal): Promise<void> {
    const onList = (policies: Policy[]): void => {
      this.#byUid.clear();
      for (const policy of policies) this.#byUid.set(policy.metadata?.uid, policy);
      this.problem = undefined;
      onChange();
    };
    const onPolicy = (policy: Policy, deleted: boolean): void => {
      if (deleted) this.#byUid.delete(policy.metadata?.uid);
      else this.#byUid.set(policy.metadata?.uid, policy);
      onChange();
    };
    const onError = (error: unknown): void => {
      if (this.problem !== undefined) this.problem = `cannot read NetworkPolicies: ${messageOf(error)}`;
    };
    const path = '/apis/networking.k8s.io/v1/networkpolicies';
    return listAndWatch(client, { path, timeoutSeconds: WATCH_SECONDS, onList, onChange: onPolicy, onError }, signal);
  }

  /** Why the pod must not be on the cluster network, if there is a reason. */
  objection(pod: Pod): string | undefined {
    for (const policy of this.#byUid.values()) {
      const bypass = bypassOf(policy, pod, this.#standInLabels);
      if (bypass !== undefined) return `${bypass}, and a virtual node cannot enforce that`;
    }
    return undefined;
  }
}
