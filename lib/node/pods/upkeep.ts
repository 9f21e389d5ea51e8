import { allContainers, refOf } from '../../pod-spec/pods.js';
import { type Feature, hasCode, type Pod, type PodUpdate } from '../../provider/index.js';
import { sameJson } from '../kube/patch.js';
import { problemEvent, type Resolution } from '../resolve/resolution.js';
import { statusesOf } from './container-status.js';
import { Delivery, type PendingUpdate } from './delivery.js';
import type { PodParts } from './handover.js';
import { editWarnings, staleVolumeWarning } from './notices.js';
import { notSupported } from './provider-calls.js';

type Spec = Pod['spec'];

/** The parts of a spec that can be edited, and that a provider may follow. */
const editable = (spec: Spec): unknown[] => [
  allContainers({ spec }).map(({ image }) => image),
  spec.ephemeralContainers,
];

/** The spec with the images that the pod's status names, which are those that the provider was given. */
function withShownImages({ spec, status }: Pod): Spec {
  const images = new Map(statusesOf(status).map(({ name, image }) => [name, image]));
  if (allContainers({ spec }).every(({ name, image }) => (images.get(name) ?? image) === image)) return spec;
  const copy = structuredClone(spec);
  for (const container of allContainers({ spec: copy }))
    container.image = images.get(container.name) ?? container.image;
  return copy;
}

/** Keeps a pod that the provider has in line with its tokens, its files and the edits to its spec. */
export class Upkeep {
  readonly #parts: PodParts;
  #delivery = new Delivery();
  /** The Pod's spec when it was last looked at, and what the provider is to have of it. Undefined until known. */
  #specs: { seen: Spec; wanted: Spec } | undefined;
  /** Whether the provider may lack an edit. */
  #hasUnsentEdits = false;

  constructor(parts: PodParts) {
    this.#parts = parts;
  }

  /** When `refresh` is next due. */
  get dueAt(): number {
    const { inputs } = this.#parts;
    return inputs.isStale || !this.#specs ? 0 : inputs.renewAt;
  }

  noteGiven(original: Pod, amended: Pod, resolution: Resolution): void {
    this.#specs = { seen: original.spec, wanted: amended.spec };
    for (const pending of this.#delivery.changes(resolution)) pending.commit();
  }

  /** False if some part could not be brought up to date, and should be tried again. */
  async refresh(signal: AbortSignal): Promise<boolean> {
    const { state, tools, journal, inputs } = this.#parts;
    const features = tools.calls.features ?? (await tools.calls.readFeatures(signal));
    const isCatchingUp = !this.#specs;
    inputs.isStale = false;
    const pod = { ...state.pod, spec: await this.#wantedSpec(features, signal) };
    // After a restart all pods ask at once, and must not hold up new ones.
    const resolution = await inputs.resolve(pod, features, signal, isCatchingUp ? 'background' : 'work');
    // A container's env is needed only if it starts again, so its problems count only while an edit waits for it.
    const counted = resolution.problems.filter(
      ({ about }) => about === 'volume' || (about === 'container' && this.#hasUnsentEdits && !isCatchingUp),
    );
    const problems = [...counted, ...resolution.ephemeralProblems];
    for (const problem of problems) journal.say(problemEvent(problem));
    const updates = this.#delivery.changes(resolution, this.#hasUnsentEdits ? pod : undefined);
    await this.#deliver(updates, isCatchingUp, signal);
    this.#hasUnsentEdits &&= problems.some(({ about }) => about === 'container');
    return problems.length === 0 && inputs.renewAt > Date.now();
  }

  /** Forgets what the provider was given. */
  release(): void {
    if (!this.#specs) return;
    this.#specs = undefined;
    this.#delivery = new Delivery();
  }

  async #wantedSpec(features: readonly Feature[], signal: AbortSignal): Promise<Spec> {
    const { state, journal, inputs } = this.#parts;
    const { pod } = state;
    const known = this.#specs;
    if (known?.seen === pod.spec) return known.wanted;
    for (const event of editWarnings(pod, known?.seen, features)) journal.sayOnce(event);
    let wanted = known?.wanted;
    if (!wanted || !sameJson(editable(pod.spec), known && editable(known.seen))) {
      const followsImages = features.includes('imageChanges');
      const amended = await inputs.amend({ ...pod, spec: followsImages ? pod.spec : withShownImages(pod) }, signal);
      wanted = amended.spec;
      this.#hasUnsentEdits = followsImages || features.includes('ephemeralContainers');
    }
    this.#specs = { seen: pod.spec, wanted };
    return wanted;
  }

  /** Tries every update, whatever becomes of the others, and then throws the first failure. */
  async #deliver(updates: PendingUpdate[], isCatchingUp: boolean, signal: AbortSignal): Promise<void> {
    const failures: unknown[] = [];
    for (const pending of updates) {
      try {
        await this.#send(pending.update, isCatchingUp, signal);
        pending.commit();
      } catch (error) {
        signal.throwIfAborted();
        failures.push(error);
      }
    }
    if (failures.length > 0) throw failures[0];
  }

  async #send(update: PodUpdate, isCatchingUp: boolean, signal: AbortSignal): Promise<void> {
    const { state, tools, journal } = this.#parts;
    const { calls } = tools;
    try {
      await calls.act('updatePod', signal, state, async (ctx) => {
        if (!calls.provider.updatePod) return notSupported('updatePod');
        return calls.provider.updatePod(refOf(state.pod), update, ctx);
      });
    } catch (error) {
      if (hasCode(error, 'NotFound')) return;
      if (!hasCode(error, 'NotSupported')) throw error;
      if (isCatchingUp) return;
      for (const { name } of update.volumes) journal.sayOnce(staleVolumeWarning(name));
    }
  }
}
