import { startHttp } from '../link/link.js';

const entryOf = ({ metadata: { uid, name, namespace }, spec }, state = {}) => ({
  UID: uid,
  name,
  namespace,
  containers: spec.containers.map((container) => ({ name: container.name, state })),
  initContainers: null,
});

/**
 * An interLink backend with the habits of the real ones, for faults that they cannot be made to give. Every create
 * makes a job.
 * - `slurm`: repeats its last status reply for `cacheMs`, fails it whole for one `broken` job, and drops the connection
 *   on an unknown delete.
 * - `sdk`: answers for the first pod only, and with 404 for an unknown one.
 * - `relay`: has an API server before it, which fills what the plugin leaves out from a cache.
 * Set `fault(path, response, proceed)` to answer in its place; it gives true if it did.
 */
export async function startBackend({ kind, relay = false, cacheMs = 150 }) {
  const [jobs, cache, created] = [new Map(), new Map(), []];
  let last = { at: 0 };

  function status(pods) {
    const stateOf = (pod) => jobs.get(pod.metadata.uid);
    if (kind === 'sdk')
      return stateOf(pods[0])
        ? [200, [entryOf(pods[0], stateOf(pods[0]))]]
        : [404, { detail: 'No containers found for UUID' }];
    if (Date.now() - last.at < cacheMs) return [200, last.entries];
    if (pods.some((pod) => stateOf(pod) === 'broken')) return [500, 'Some errors occurred'];
    last = { at: Date.now(), entries: pods.map((pod) => entryOf(pod, stateOf(pod))) };
    return [200, last.entries];
  }

  const routes = {
    '/pinglink': () => [200, ''],
    '/updateCache': (uid) => (cache.delete(uid), [200, 'Updated cache']),
    '/getLogs': () => [200, 'log'],
    '/create': (body) => {
      const {
        pod: {
          metadata: { uid },
        },
      } = JSON.parse(body);
      jobs.set(uid, { running: {} });
      return [200, { PodUID: uid, PodJID: String(created.push(uid)) }];
    },
    '/delete': (body) => {
      const { uid } = JSON.parse(body).metadata;
      cache.delete(uid);
      if (jobs.delete(uid)) return [200, 'deleted'];
      return kind === 'sdk' ? [404, { detail: 'No containers found for UUID' }] : [];
    },
    '/status': (body) => {
      const pods = JSON.parse(body);
      if (pods.length === 0) return [200, [...cache.values()]];
      const [code, entries] = status(pods);
      if (!relay || code !== 200) return [code, entries];
      for (const entry of entries) cache.set(entry.UID, entry);
      return [200, pods.flatMap(({ metadata }) => cache.get(metadata.uid) ?? [])];
    },
  };

  const backend = await startHttp(({ url }, response, body) => {
    if (backend.fault?.(url, response, () => routes[url](body), body)) return;
    const [code, reply] = routes[url](body);
    if (code === undefined) response.destroy();
    else response.writeHead(code).end(JSON.stringify(reply));
  });
  return Object.assign(backend, {
    jobs,
    created,
    options: { url: backend.url, peer: relay ? 'api-server' : 'plugin' },
  });
}
