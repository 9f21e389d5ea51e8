import { randomUUID } from 'node:crypto';
import { refOf } from '../../pod-spec/pods.js';
import type { VolumeRequest } from '../../provider/index.js';
import { check, type ContractCase, type Trial } from './trial.js';

const MAX_HANDLE_LENGTH = 128;

const newClaim = (): VolumeRequest => ({ uid: randomUUID(), namespace: 'contract', name: 'data', bytes: 2 ** 20 });

async function createVolume(trial: Trial, claim: VolumeRequest): Promise<string> {
  const volume = await trial.callPatiently('createVolume', (ctx) => trial.provider.createVolume?.(claim, ctx));
  const handle: unknown = volume?.handle;
  check(
    typeof handle === 'string' && handle !== '' && handle.length <= MAX_HANDLE_LENGTH,
    `createVolume must give { handle }, a string of 1 to ${MAX_HANDLE_LENGTH} characters`,
  );
  trial.atEnd(() => deleteVolume(trial, claim, handle));
  return handle;
}

async function deleteVolume(trial: Trial, { uid }: VolumeRequest, handle: string): Promise<void> {
  check(trial.provider.deleteVolume !== undefined, 'a provider with createVolume needs deleteVolume too');
  await trial.callPatiently('deleteVolume', (ctx) => trial.provider.deleteVolume?.({ uid, handle }, ctx));
}

/** Runs a script in a pod that mounts the volume at /data, and gives its exit code. */
async function runOn(trial: Trial, handle: string, script: string): Promise<number> {
  const volume = { kind: 'claim', name: 'data', claimName: 'data', source: { kind: 'created', handle } } as const;
  const pod = await trial.pod({ script, volumes: { '/data': volume } });
  await trial.create(pod);
  const { exitCode } = await trial.ended(pod, 'a pod that mounts a volume has not ended');
  await trial.delete(pod);
  return exitCode;
}

/** The rules for `createVolume` and `deleteVolume`. */
export const VOLUME_CASES: ContractCase[] = [
  {
    title: 'gives each claim one volume, which can be deleted twice',
    async run(trial) {
      const claim = newClaim();
      const handle = await createVolume(trial, claim);
      check((await createVolume(trial, claim)) === handle, 'createVolume must give the same handle for the same UID');
      check((await createVolume(trial, newClaim())) !== handle, 'two claims of one name share a volume: key by UID');
      await deleteVolume(trial, claim, handle);
      await deleteVolume(trial, claim, handle);
    },
  },
  {
    title: 'keeps what one pod wrote for the next',
    needsCommands: true,
    async run(trial) {
      const claim = newClaim();
      const handle = await createVolume(trial, claim);
      check((await runOn(trial, handle, 'echo kept > /data/file')) === 0, 'a pod cannot write to a new volume');
      await createVolume(trial, claim);
      check(
        (await runOn(trial, handle, '[ "$(cat /data/file)" = kept ]')) === 0,
        'a volume must keep its data from pod to pod, and through a repeated createVolume',
      );
    },
  },
];

/** The rules for `backendId`. */
export const BACKEND_CASES: ContractCase[] = [
  {
    title: 'keeps its name across a restart, and refuses a call that is meant for another backend',
    async run(trial) {
      const ask = (): Promise<string> => trial.call('backendId', (ctx) => trial.provider.backendId?.(ctx));
      const name = await ask();
      check(typeof name === 'string' && name !== '', 'backendId must give a string that is not empty');
      const pod = await trial.start();
      await trial.restart();
      check((await ask()) === name, 'backendId changed at a restart: keep the name in the backend');
      const backend = `other-${name}`;
      const outcomes = await Promise.allSettled([
        trial.call('listPods', (ctx) => trial.provider.listPods({ ...ctx, backend, handedOver: [] })),
        trial.call('deletePod', (ctx) => trial.provider.deletePod(refOf(pod.pod), { ...ctx, backend })),
      ]);
      check(
        outcomes.every(({ status }) => status === 'rejected'),
        'listPods and deletePod must throw when ctx.backend is set and differs from backendId',
      );
      await trial.running(pod);
    },
  },
];
