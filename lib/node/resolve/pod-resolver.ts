import { randomUUID } from 'node:crypto';
import { messageOf } from '../../common/logger.js';
import { untilAborted } from '../../common/time.js';
import { isAutomaticToken, mountedVolumes, type Volume } from '../../pod-spec/admission.js';
import { allContainers } from '../../pod-spec/pods.js';
import { resolveVolume, type VolumeInputs } from '../../pod-spec/volumes.js';
import type {
  Container,
  Feature,
  Pod,
  PodEvent,
  PullCredential,
  ResolvedContainer,
  ResolvedVolume,
} from '../../provider/index.js';
import type { ClaimReader } from '../claims/claim-reader.js';
import type { Priority } from '../kube/slots.js';
import { type ContainerInputs, resolveContainer } from './container.js';
import { exposedSecretWarning } from './exposed-secrets.js';
import { PodSources } from './pod-sources.js';
import { PodTokens } from './pod-tokens.js';
import { resolvePullCredentials } from './pull-credentials.js';
import type { Problem, Resolution } from './resolution.js';
import type { Services } from './services.js';
import { PodGoneError, type TokenRequester } from './token-requester.js';
import type { WatchedObjects } from './watched-objects.js';

/** What all pods of a node are resolved against. */
export interface Surroundings {
  objects: WatchedObjects;
  services: Services;
  tokens: TokenRequester;
  /** Without it, claims are passed on by name alone. */
  claims?: ClaimReader;
  /** Replaces the cluster's CA in pods. */
  podCa: string | undefined;
  hostIP: string;
  allocatable: () => Record<string, string>;
}

type EphemeralContainer = NonNullable<Pod['spec']['ephemeralContainers']>[number];

/** What the parts of one pass over a pod share. */
interface Pass extends Omit<ContainerInputs, 'serviceVariables'>, VolumeInputs {
  features: readonly Feature[];
  warnings: PodEvent[];
}

const asksForPodIP = ({ env = [] }: Container): boolean =>
  env.some(({ valueFrom }) => valueFrom?.fieldRef?.fieldPath.startsWith('status.podIP'));

/** Resolves parts side by side. Each succeeds or fails alone. */
async function resolveEach<Part extends { name: string }, Resolved>(
  about: Problem['about'],
  parts: Part[],
  resolve: (part: Part) => Promise<Resolved>,
): Promise<{ resolved: Resolved[]; problems: Problem[] }> {
  const problems: Problem[] = [];
  const attempt = async (part: Part): Promise<Resolved[]> => {
    try {
      return [await resolve(part)];
    } catch (error) {
      if (error instanceof PodGoneError) throw error;
      problems.push({ about, name: part.name, message: messageOf(error) });
      return [];
    }
  };
  const resolved = await Promise.all(parts.map(attempt));
  return { resolved: resolved.flat(), problems };
}

/** Resolves one pod, again and again, and says when the result may have changed. */
export class PodResolver {
  readonly #surroundings: Surroundings;
  readonly #sources: PodSources;
  readonly #tokens: PodTokens;
  /** The containers whose command line has been looked at. It cannot change, so once is enough. */
  readonly #inspected = new Set<string>();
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
    const pass = this.#begin(pod, features, signal, priority);
    const debuggers = features.includes('ephemeralContainers') ? (pod.spec.ephemeralContainers ?? []) : [];
    const parts = Promise.all([
      resolveEach('volume', pass.volumes, (volume) => this.#volume(volume, pass, signal)),
      resolveEach('container', allContainers(pod), (container) => this.#container(container, pass)),
      resolveEach('container', debuggers, (container) => this.#ephemeralContainer(container, pass)),
      resolveEach('pullSecrets', [{ name: '' }], () => this.#pullCredentials(pass)),
    ]);
    const [volumes, containers, ephemeral, pull] = await untilAborted(signal, parts);
    signal.throwIfAborted();
    return {
      volumes: volumes.resolved,
      containers: containers.resolved,
      ephemeralContainers: ephemeral.resolved,
      pullCredentials: pull.resolved[0],
      problems: [...volumes.problems, ...containers.problems, ...pull.problems],
      ephemeralProblems: ephemeral.problems,
      warnings: pass.warnings,
    };
  }

  /** Ends its watches. */
  release(): void {
    this.#sources.release();
  }

  #begin(pod: Pod, features: readonly Feature[], signal: AbortSignal, priority: Priority): Pass {
    const { hostIP, allocatable } = this.#surroundings;
    const warnings: PodEvent[] = [];
    const onStaleToken = (message: string): void => {
      warnings.push({ type: 'Warning', reason: 'TokenRenewalFailed', message });
    };
    return {
      pod,
      features,
      warnings,
      volumes: mountedVolumes(pod).filter((volume) => features.includes('files') || !isAutomaticToken(volume)),
      sources: this.#sources,
      placement: { hostIP, podIP: hostIP, allocatable: allocatable() },
      token: (projection) => this.#tokens.get(pod, projection, { signal, priority }, onStaleToken),
    };
  }

  async #volume(volume: Volume, pass: Pass, signal: AbortSignal): Promise<ResolvedVolume> {
    const resolved = await resolveVolume(volume, pass);
    const { claims } = this.#surroundings;
    return resolved.kind === 'claim' && claims ? claims.resolve(pass.pod, resolved, signal) : resolved;
  }

  async #container(container: Container, pass: Pass): Promise<ResolvedContainer> {
    const serviceVariables = await this.#surroundings.services.variablesFor(pass.pod);
    const podIPMarker = pass.features.includes('latePodIP') && asksForPodIP(container) ? this.#marker() : undefined;
    const placement = { ...pass.placement, podIP: podIPMarker ?? pass.placement.podIP };
    const resolved = await resolveContainer(container, { ...pass, placement, serviceVariables });
    if (!this.#inspected.has(container.name)) {
      const warning = await exposedSecretWarning(container, this.#sources);
      if (warning) pass.warnings.push(warning);
      this.#inspected.add(container.name);
    }
    return podIPMarker === undefined ? resolved : { ...resolved, podIPMarker };
  }

  async #ephemeralContainer(container: EphemeralContainer, pass: Pass): Promise<ResolvedContainer> {
    const given = new Set(mountedVolumes(pass.pod).map(({ name }) => name));
    const absent = container.volumeMounts?.find(({ name }) => !given.has(name));
    if (absent) throw new Error(`this node cannot add the volume "${absent.name}", which no other container mounts`);
    const resolved = await this.#container(container, pass);
    const targetContainer = container.targetContainerName;
    return targetContainer ? { ...resolved, targetContainer } : resolved;
  }

  async #pullCredentials({ pod, warnings }: Pass): Promise<PullCredential[]> {
    const { credentials, unusable } = await resolvePullCredentials(pod, this.#sources);
    if (unusable.length > 0) {
      const message =
        `Unable to retrieve some image pull secrets (${unusable.join(', ')}); ` +
        'attempting to pull the image may not succeed.';
      warnings.push({ type: 'Warning', reason: 'FailedToRetrieveImagePullSecret', message });
    }
    return credentials;
  }

  #marker(): string {
    this.#podIPMarker ??= `pod-ip-${randomUUID()}`;
    return this.#podIPMarker;
  }
}
