import { availableParallelism, totalmem } from 'node:os';
import type { V1Pod } from '@kubernetes/client-node';
import { z } from 'zod';
import { optionSchemas } from '../../common/option-schemas.js';
import { functionOption, parseOptions } from '../../common/options.js';
import { refusal } from '../../pod-spec/admission.js';
import { ALL_FEATURES } from '../../pod-spec/features.js';
import { type Feature, type Pod, type PodEvent, ProviderError, type ResolvedPod } from '../../provider/index.js';
import { ClaimReader } from '../claims/claim-reader.js';
import { clientOption, type KubeClient } from '../kube/client.js';
import { objectPath } from '../kube/objects.js';
import { findAddress } from '../registration/address.js';
import { plainPod } from './plain-pod.js';
import { PodResolver, type Surroundings } from './pod-resolver.js';
import { type Problem, problemEvent, resolvedPodOf, shownProblems } from './resolution.js';
import { type Service, Services } from './services.js';
import { TokenRequester } from './token-requester.js';
import { WatchedObjects } from './watched-objects.js';

const TOKEN_RETRIES = 2;

/** The settings of `resolvePod`. */
export interface ResolvePodOptions {
  /** It is left open, for the caller to close. */
  client: KubeClient;
  /** What will run the pod honours these. Default: all but `latePodIP`. */
  features?: readonly Feature[];
  /**
   * What the pod is told as `status.hostIP` and `status.podIP`. Default: this host's address towards the API server.
   */
  hostIP?: string;
  /** What a `resourceFieldRef` gives for a limit that is not set. Default: this machine's CPUs and memory. */
  allocatable?: Record<string, string>;
  /** Hears of troubles that do not hold the pod back, such as a missing pull secret. */
  onWarning?: (warning: PodEvent) => void;
  signal?: AbortSignal;
}

const optionsSchema = z.strictObject({
  client: clientOption,
  features: z.array(z.enum(ALL_FEATURES)).default(ALL_FEATURES.filter((feature) => feature !== 'latePodIP')),
  hostIP: optionSchemas.host.optional(),
  allocatable: z.record(z.string(), z.string()).check(optionSchemas.resourceSizes).default({}),
  onWarning: functionOption<(warning: PodEvent) => void>().optional(),
  signal: z.instanceof(AbortSignal).default(() => new AbortController().signal),
});

async function surroundingsOf(pod: Pod, settings: z.output<typeof optionsSchema>): Promise<Surroundings> {
  const { client, signal } = settings;
  const apiService = await client.get<Service>(objectPath('services', 'default', 'kubernetes'), { signal });
  const services = new Services(client, apiService);
  if (pod.spec.enableServiceLinks !== false) await services.readOnce(pod.metadata.namespace, signal);
  return {
    objects: new WatchedObjects(client, { watches: false }),
    services,
    tokens: new TokenRequester({ client, retries: TOKEN_RETRIES }),
    claims: new ClaimReader(client, { isRequired: false }),
    podCa: undefined,
    hostIP: settings.hostIP ?? (await findAddress(undefined, client)).ip,
    allocatable: () => ({ cpu: String(availableParallelism()), memory: String(totalmem()), ...settings.allocatable }),
  };
}

function waitingFor(problems: Problem[]): ProviderError {
  const shown = shownProblems(problems);
  const reason = shown[0]?.about === 'volume' ? 'FailedMount' : 'CreateContainerConfigError';
  return new ProviderError('Waiting', shown.map((problem) => problemEvent(problem).message).join('; '), { reason });
}

/**
 * Resolves a pod's env, files, tokens and registry credentials once, with no node running, and leaves nothing open.
 * It throws what a node would show on the pod: a `ProviderError` that is `Waiting` while something is missing, or
 * `Rejected` for a pod that the features cannot run. It throws `PodGoneError` if the pod of a token is gone.
 */
export async function resolvePod(pod: Pod | V1Pod, options: ResolvePodOptions): Promise<ResolvedPod> {
  const settings = parseOptions(optionsSchema, options ?? {}, 'resolvePod');
  const { features, signal, onWarning } = settings;
  const plain = plainPod(pod, 'resolvePod');
  const refused = refusal(plain, features);
  if (refused) throw new ProviderError('Rejected', refused.message, { reason: refused.reason });
  const surroundings = await surroundingsOf(plain, settings);
  const resolver = new PodResolver(surroundings, plain.metadata.namespace, () => undefined);
  try {
    const resolution = await resolver.resolve(plain, features, signal, 'work');
    for (const warning of [...resolution.warnings, ...resolution.ephemeralProblems.map(problemEvent)])
      onWarning?.(warning);
    if (resolution.problems.length > 0) throw waitingFor(resolution.problems);
    return resolvedPodOf(plain, resolution, (plain.spec.restartPolicy ?? 'Always') as ResolvedPod['restartPolicy']);
  } finally {
    resolver.release();
    surroundings.objects.stop();
  }
}
