import { PassThrough } from 'node:stream';
import { ApiError } from '#lib/node/kube/api-error.js';

const isTerminal = ({ status }) => ['Succeeded', 'Failed'].includes(status.phase);
const withoutNulls = (object) =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => value !== null && value !== undefined));

function merged(status, { conditions = [], ...fields }) {
  const kept = (status.conditions ?? []).filter(({ type }) => !conditions.some((each) => each.type === type));
  return withoutNulls({
    ...status,
    ...JSON.parse(JSON.stringify(fields)),
    conditions: [...kept, ...conditions.map(withoutNulls)],
  });
}

/** As much of an API server as the pod controller calls, in memory, so that a clock can drive many interleavings. */
export class ModelApiServer {
  pods = new Map();
  statusWrites = 0;
  mayEditPods = true;
  secret = undefined;
  #log = [];
  #watches = new Set();
  #version = 0;
  #uids = 0;

  /** `world` gives `delay()`, `fault(kind)` and `violation(text)`, and hears `ended(pod)`. */
  constructor(world) {
    this.world = world;
  }

  createPod(name, spec, metadata) {
    if (this.pods.has(name)) return;
    this.#uids += 1;
    this.#store('ADDED', {
      metadata: { ...metadata, name, namespace: 'ns', uid: `uid-${this.#uids}`, generation: 1 },
      spec,
      status: { phase: 'Pending' },
    });
  }

  deletePod(name, grace) {
    const pod = this.pods.get(name);
    if (!pod) return;
    if (grace === 0 || isTerminal(pod)) return this.#erase(pod);
    const deletion = { deletionTimestamp: new Date().toISOString(), deletionGracePeriodSeconds: grace, generation: 2 };
    if (!pod.metadata.deletionTimestamp)
      this.#store('MODIFIED', { ...pod, metadata: { ...pod.metadata, ...deletion } });
  }

  clearReady(name) {
    const pod = this.pods.get(name);
    if (pod)
      this.#store('MODIFIED', {
        ...pod,
        status: merged(pod.status, { conditions: [{ type: 'Ready', status: 'False', reason: 'NodeNotReady' }] }),
      });
  }

  createSecret() {
    this.secret ??= this.#publish('secrets', 'ADDED', { metadata: { name: 's' }, data: { k: 'dg==' } });
  }

  /** Cuts the watches and forgets their history. */
  restart() {
    this.#log = [{ version: this.#version, compacted: true }];
    for (const { stream } of this.#watches) stream.destroy(new Error('connection reset'));
  }

  /** A stand-in for KubeClient. After `isDead()` nothing that it sends arrives. */
  client(isDead) {
    const call =
      (handle) =>
      async (path, ...rest) => {
        const { signal } = rest.at(-1) ?? {};
        await this.world.delay(signal);
        if (isDead() || this.world.fault('api')) throw new ApiError(500, 'injected');
        const reply = structuredClone(handle(new URL(path, 'http://api'), rest[0]));
        await this.world.delay(signal);
        if (this.world.fault('api')) throw new Error('the reply was lost');
        return reply;
      };
    return {
      get: call((url) => this.#get(url)),
      create: call((_, body) => this.#token(body.spec.boundObjectRef)),
      patch: call((url, body) => this.#patch(url.pathname.split('/').slice(6), body)),
      delete: call((url, body) => this.#remove(url.pathname.split('/').at(-1), body)),
      stream: async (path, signal) => this.#watch(new URL(path, 'http://api'), signal),
      dropIdleSockets() {},
      isBackedUp: () => false,
    };
  }

  #get({ pathname, searchParams }) {
    const list = (items) => ({ items, metadata: { resourceVersion: String(this.#version) } });
    const name = /metadata.name=(\w+)/.exec(searchParams.get('fieldSelector'))?.[1];
    if (pathname.endsWith('/pods'))
      return list([...this.pods.values()].filter(({ metadata }) => !name || metadata.name === name));
    if (pathname.endsWith('/secrets')) return list(this.secret ? [this.secret] : []);
    if (pathname.endsWith('/services')) return list([]);
    if (pathname.endsWith('/secrets/s') && this.secret) return this.secret;
    throw new ApiError(404, 'not found');
  }

  #existing(name, uid, mismatch) {
    const pod = this.pods.get(name);
    if (pod?.metadata.uid !== uid) throw new ApiError(pod ? mismatch : 404, 'no such pod');
    return pod;
  }

  #token({ name, uid }) {
    this.#existing(name, uid, 409);
    return { status: { token: `token-of-${uid}`, expirationTimestamp: new Date(Date.now() + 600_000).toISOString() } };
  }

  #patch([name, subresource], { metadata, spec, status }) {
    const pod = this.#existing(name, metadata.uid, 422);
    if (metadata.resourceVersion && metadata.resourceVersion !== pod.metadata.resourceVersion)
      throw new ApiError(409, 'conflict');
    if (!subresource) return this.#edit(pod, spec);
    this.statusWrites += 1;
    const next = { ...pod, status: merged(pod.status, status) };
    if (isTerminal(pod)) this.world.violation(`${metadata.uid} was written after its terminal phase`);
    if (pod.status.phase === 'Running' && next.status.phase === 'Pending')
      this.world.violation(`${metadata.uid} went back to Pending`);
    if (isTerminal(next)) this.world.ended(next);
    return this.#store('MODIFIED', next);
  }

  #edit({ metadata, spec, status }, changes) {
    if (!this.mayEditPods) throw new ApiError(403, 'forbidden');
    const edited = { ...spec, ...JSON.parse(JSON.stringify(changes)) };
    return this.#store('MODIFIED', {
      metadata: { ...metadata, generation: metadata.generation + 1 },
      spec: edited,
      status,
    });
  }

  #remove(name, { preconditions }) {
    const pod = this.#existing(name, preconditions?.uid ?? this.pods.get(name)?.metadata.uid, 409);
    if (!pod.metadata.deletionTimestamp || !isTerminal(pod))
      this.world.violation(`${pod.metadata.uid} was removed too early`);
    if (!this.#erase(pod)) throw new Error('the delete was cut short');
    return pod;
  }

  /** A real one takes two writes, and stops after the first if it or its caller dies. */
  #erase(pod) {
    const deletion = { deletionTimestamp: new Date().toISOString(), deletionGracePeriodSeconds: 0 };
    const marked = this.#store('MODIFIED', { ...pod, metadata: { ...pod.metadata, ...deletion } });
    return this.world.fault('api') ? undefined : this.#store('DELETED', marked);
  }

  #store(type, pod) {
    const stored = this.#publish('pods', type, pod);
    if (type === 'DELETED') this.pods.delete(pod.metadata.name);
    else this.pods.set(pod.metadata.name, stored);
    return stored;
  }

  #publish(resource, type, changed) {
    this.#version += 1;
    const version = this.#version;
    const object = { ...changed, metadata: { ...changed.metadata, resourceVersion: String(version) } };
    const entry = { resource, version, line: `${JSON.stringify({ type, object })}\n` };
    this.#log.push(entry);
    for (const watch of this.#watches) watch.send(entry);
    return object;
  }

  #watch({ pathname, searchParams }, signal) {
    const from = Number(searchParams.get('resourceVersion'));
    if (this.#log[0]?.compacted && from < this.#log[0].version) throw new ApiError(410, 'too old');
    const stream = new PassThrough().on('error', () => undefined);
    let sent = Promise.resolve();
    const later = (act) => {
      sent = sent.then(() => this.world.delay()).then(() => stream.writable && act());
    };
    const watch = {
      stream,
      send: ({ resource, version, line }) =>
        pathname.endsWith(`/${resource}`) && version > from && later(() => stream.write(line)),
    };
    const timeout = setTimeout(() => later(() => stream.end()), searchParams.get('timeoutSeconds') * 1000);
    this.#log.forEach(watch.send);
    this.#watches.add(watch);
    signal.addEventListener('abort', () => stream.destroy(new Error('aborted')));
    return stream.on('close', () => {
      clearTimeout(timeout);
      this.#watches.delete(watch);
    });
  }
}
