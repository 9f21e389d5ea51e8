import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../common/logger.js';
import type { PodReport, ResolvedPod } from '../../provider/index.js';
import { type ContractCase, check, isRunning, settle, stateOf, type Trial } from './trial.js';

const AWKWARD_TEXT = 'a "b" \'c\' $(exit 1) `exit 1` $HOME \\n,=\n\u00e9';
const MUST_NOT_REPEAT = 'createPod started a pod again: it must do nothing for a UID that it holds';

const runOf = (report: PodReport | undefined): unknown => [
  report?.id,
  stateOf(report),
  report?.containers[0]?.restartCount ?? 0,
];

async function expectNoSecondStart(trial: Trial, pod: ResolvedPod, fault: string): Promise<void> {
  await settle();
  const before = await trial.report(pod);
  await trial.create(pod);
  await settle();
  const after = await trial.report(pod);
  check(
    isDeepStrictEqual(runOf(before), runOf(after)),
    `${fault}. It went from ${JSON.stringify(before)} to ${JSON.stringify(after)}`,
  );
  const starts = (await trial.marks(pod, 'STARTS')) ?? 1;
  check(starts === 1, `${fault}, also while the first call is in flight. Its command ran ${starts} times`);
}

async function expectGone(trial: Trial, pod: ResolvedPod, fault: string): Promise<void> {
  await trial.reported(pod, fault, (report) => report === undefined);
  await settle();
  check((await trial.report(pod)) === undefined, fault);
  if ((await trial.marks(pod, 'PULSE')) === undefined) return;
  await trial.until(
    () => `${fault}: it is no longer listed, but its command still runs`,
    async () => {
      const before = await trial.marks(pod, 'PULSE');
      await settle();
      return before === (await trial.marks(pod, 'PULSE'));
    },
  );
}

/** The rules for `createPod`, `deletePod` and `listPods`. */
export const REQUIRED_CASES: ContractCase[] = [
  {
    title: 'runs a pod and lists it',
    async run(trial) {
      const pod = await trial.start();
      const { namespace, name } = await trial.running(pod);
      check(
        namespace === pod.namespace && name === pod.name,
        'listPods must give the namespace and the name that createPod was given',
      );
    },
  },
  {
    title: 'passes env and arguments on as they are, and reports the exit code',
    needsCommands: true,
    async run(trial) {
      const tests = [
        '[ "$#:$1:$2" = "2::$V" ]',
        `[ "\${#V}" -ge ${AWKWARD_TEXT.length} ]`,
        '[ "${EMPTY-unset}" = "" ]',
      ];
      const script = `${tests.join(' && ')} && exit 42; exit 3`;
      const pod = await trial.pod({ script, args: ['', AWKWARD_TEXT], env: { V: AWKWARD_TEXT, EMPTY: '' } });
      await trial.create(pod);
      const { exitCode } = await trial.ended(pod, 'a command that exits is not reported as ended');
      check(
        exitCode !== 3,
        'the container got other env or arguments than it was given: pass them as data, never through a shell',
      );
      check(exitCode === 42, `a command that exits with 42 was reported with the exit code ${exitCode}`);
    },
  },
  {
    title: 'reports init containers, if it takes them',
    async run(trial) {
      if (await trial.hasFeature('initContainers')) await trial.start({ hasInit: true });
    },
  },
  {
    title: 'starts a pod once, however often createPod is called',
    async run(trial) {
      const pod = await trial.pod();
      await Promise.all([trial.create(pod), trial.create(pod)]).catch((error: unknown) => {
        throw new Error(`createPod must succeed when it is called twice for one UID, but ${messageOf(error)}`);
      });
      await trial.running(pod);
      await expectNoSecondStart(trial, pod, MUST_NOT_REPEAT);
    },
  },
  {
    title: 'does not run an ended pod again',
    needsCommands: true,
    async run(trial) {
      const pod = await trial.pod({ script: 'exit 0' });
      await trial.create(pod);
      await trial.ended(pod, 'a command that exits is not reported as ended');
      await expectNoSecondStart(trial, pod, `${MUST_NOT_REPEAT}, even if it has ended`);
    },
  },
  {
    title: 'ends a deleted pod, and tells it from a new one of the same name',
    async run(trial) {
      const old = await trial.start({ name: 'reused' });
      const successor = await trial.pod({ name: 'reused' });
      await trial.create(successor);
      await trial.reported(successor, 'a second pod of the same name does not run: key pods by UID', isRunning);
      await trial.delete(old);
      await expectGone(trial, old, 'deletePod must end the pod and take it out of listPods');
      check(isRunning(await trial.report(successor)), 'deletePod ended another pod of the same name: key pods by UID');
    },
  },
  {
    title: 'deletes a pod that is already gone',
    async run(trial) {
      const pod = await trial.start();
      await trial.delete(pod);
      await Promise.all([trial.delete(pod), trial.delete(await trial.pod())]).catch((error: unknown) => {
        throw new Error(`deletePod must succeed for a pod that it does not hold, but ${messageOf(error)}`);
      });
    },
  },
  {
    title: 'lets deletePod defeat a createPod in flight',
    async run(trial) {
      const pod = await trial.pod();
      await Promise.all([trial.createOnce(pod).catch(() => undefined), trial.delete(pod)]);
      await expectGone(
        trial,
        pod,
        'a pod outlived a deletePod that came during its createPod: make deletePod wait for that call, or cancel it',
      );
    },
  },
  {
    title: 'keeps the pods of different owners apart',
    async run(trial) {
      const pod = await trial.start();
      for (const part of ['node', 'cluster'] as const) {
        const stranger = { ...trial.owner, [part]: `other-${trial.owner[part]}` };
        const remedy = `tag pods with ctx.owner.${part}, and compare it in every call`;
        check((await trial.list(stranger)).length === 0, `listPods showed the pods of another ${part}: ${remedy}`);
        await trial.delete(pod, stranger).catch(() => undefined);
        await settle();
        check(isRunning(await trial.report(pod)), `deletePod ended a pod of another ${part}: ${remedy}`);
      }
    },
  },
  {
    title: 'recovers its pods after a restart',
    async run(trial) {
      const pod = await trial.start();
      await trial.restart();
      await trial.reported(
        pod,
        'a new provider does not list a running pod of the old one: ' +
          'keep the record in the backend, and leave pods running in close()',
        isRunning,
      );
      await expectNoSecondStart(trial, pod, `${MUST_NOT_REPEAT}, even from before a restart`);
      await trial.delete(pod);
      await expectGone(trial, pod, 'deletePod must end a pod that was created before a restart');
    },
  },
];
