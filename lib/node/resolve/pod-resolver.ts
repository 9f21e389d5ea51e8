import { randomUUID } from 'node:crypto';
import { isAutomaticToken, mountedVolumes } from '../../pod-spec/admission.js';
import { messageOf } from '../../common/logger.js';
import { allContainers } from '../../pod-spec/pods.js';
import { untilAborted } from '../../common/time.js';
import { resolveVolume, type TokenProjection } from '../../pod-spec/volumes.js';
import type { Priority } from '../kube/slots.js';
import type {
  Container,
  Feature,
  Pod,
  PodEvent,
  PullCredential,
  ResolvedContainer,
  ResolvedVolume,
} from '../../provider/index.js';
import { type ContainerInputs, resolveContainer } from './container.js';
import { PodSources } from './pod-sources.js';
import { PodTokens } from './pod-tokens.js';
import { resolvePullCredentials } from './pull-credentials.js';
import type { Services } from './services.js';
import { PodGoneError, type TokenRequester } from './token-requester.js';
import type { WatchedObjects } from './watched-objects.js';

/** What all pods of a node are resolved against. */
export interface Surroundings {
  objects: WatchedObjects;
  services: Services;
  tokens: TokenRequester;
  /** Replaces the cluster's CA in pods. */
  podCa: string | undefined;
  hostIP: string;
  allocatable: () => Record<string, string>;
}

/** Something that could not be resolved, with the message that a kubelet would give. */
export interface Problem {
  about: 'volume' | 'container' | 'pullSecrets';
  name: string;
  message: string;
}

/** The parts of a pod that resolved. It is whole only if there are no problems. */
export interface Resolution {
  volumes: ResolvedVolume[];
  /** Init containers first. */
  containers: ResolvedContainer[];
  pullCredentials: PullCredential[] | undefined;
  problems: Problem[];
  /** Troubles that do not hold the pod back. */
  warnings: PodEvent[];
}

const asksForPodIP = ({ env = [] }: Container): boolean =>
  env.some(({ valueFrom }) => valueFrom?.fieldRef?.fieldPath.startsWith('status.podIP'));

/** Resolves one pod, again and again, and says when the result may have changed. */
export class PodResolver {
  readonly #surroundings: Surroundings;
  readonly #sources: PodSources;
  readonly #tokens: PodTokens;
  #podIPMarker: string | undefined;

  constructor(surroundings: Surroundings, namespace: string, onSourceChange: () => void) {
    this.#surroundings = surroundings;
    this.#sources = new PodSources(surroundings.objects, namespace, surroundings.podCa, onSourceChange);
    this.#tokens = new PodTokens(surroundings.tokens);
  }

  /** When to resolve again for the sake of a token. */
  get renewAt(): number {
    return this.#tokens.renewAt;
  }

  /** Each volume and container succeeds or fails alone. Rejects only with `PodGoneError` or the signal's reason. */
  async resolve(pod: Pod, features: readonly Feature[], signal: AbortSignal, priority: Priority): Promise<Resolution> {
    const { hostIP, services } = this.#surroundings;
    const problems: Problem[] = [];
    const warnings: PodEvent[] = [];
    const warn = (reason: string, message: string): void => void warnings.push({ type: 'Warning', reason, message });
    const part = <T>(about: Problem['about'], name: string, work: Promise<T>): Promise<T[]> =>
      work.then(
        (value) => [value],
        (error: unknown) => {
          if (error instanceof PodGoneError) throw error;
          problems.push({ about, name, message: messageOf(error) });
          return [];
        },
      );
    const volumes = mountedVolumes(pod).filter((volume) => features.includes('files') || !isAutomaticToken(volume));
    const inputs = {
      pod,
      volumes,
      sources: this.#sources,
      placement: { hostIP, podIP: hostIP, allocatable: this.#surroundings.allocatable() },
    };
    const token = (projection: TokenProjection): ReturnType<PodTokens['get']> =>
      this.#tokens.get(pod, projection, { signal, priority }, (message) => warn('TokenRenewalFailed', message));
    const serviceVariables = services.variablesFor(pod);
    const [resolvedVolumes, containers, [pull]] = await untilAborted(
      signal,
      Promise.all([
        Promise.all(volumes.map((volume) => part('volume', volume.name, resolveVolume(volume, { ...inputs, token })))),
        Promise.all(
          allContainers(pod).map((container) =>
            part(
              'container',
              container.name,
              serviceVariables.then((variables) =>
                this.#container(container, { ...inputs, serviceVariables: variables }, features),
              ),
            ),
          ),
        ),
        part('pullSecrets', '', resolvePullCredentials(pod, this.#sources)),
      ]),
    );
    signal.throwIfAborted();
    if (pull?.unusable.length) {
      warn(
        'FailedToRetrieveImagePullSecret',
        `Unable to retrieve some image pull secrets (${pull.unusable.join(', ')}); attempting to pull the image may not succeed.`,
      );
    }
    return {
      volumes: resolvedVolumes.flat(),
      containers: containers.flat(),
      pullCredentials: pull?.logins,
      problems,
      warnings,
    };
  }

  /** Ends its watches. */
  release(): void {
    this.#sources.release();
  }

  async #container(
    container: Container,
    inputs: ContainerInputs,
    features: readonly Feature[],
  ): Promise<ResolvedContainer> {
    if (!features.includes('latePodIP') || !asksForPodIP(container)) return resolveContainer(container, inputs);
    const podIPMarker = (this.#podIPMarker ??= `pod-ip-${randomUUID()}`);
    return {
      ...(await resolveContainer(container, { ...inputs, placement: { ...inputs.placement, podIP: podIPMarker } })),
      podIPMarker,
    };
  }
}
