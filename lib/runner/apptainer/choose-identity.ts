import type { PlannedImage } from '../../pod-dir/plan.js';
import type { Cause } from '../../provider/index.js';
import type { SyscallProcess } from '../kernel/syscall-process.js';
import { DEFAULT_PATH, argvOf, parseEnv } from '../process/command-line.js';
import type { Launch } from '../process/launcher.js';
import type { ApptainerContext } from './context.js';
import { type AccountTables, type Identity, accountIds, identityOfUser, parseUser, wantedUser } from './identity.js';
import { canChangeUser } from './user-namespaces.js';
import { nameAccount } from './image-files.js';
import { findStepDown } from './step-down.js';

/** Who a container runs as, with a warning if that is not who it asked to be. */
export type ChosenIdentity = Identity & { warning?: Cause };

/** A container whose file system is complete. */
interface Candidate {
  init: SyscallProcess;
  launch: Launch;
  image: PlannedImage;
  cwd: string;
}

async function readTables(init: SyscallProcess): Promise<AccountTables> {
  const read = (path: string): Promise<string> => init.readFile(path).catch(() => '');
  const [passwd, group] = await Promise.all([read('/etc/passwd'), read('/etc/group')]);
  return { passwd, group };
}

function overrideWarning(wanted: Identity, account: Identity): Cause | undefined {
  if (wanted.uid === 0 || wanted.uid === account.uid) return undefined;
  const message = `Ranks run as user ${account.uid}, not ${wanted.uid}: PMIx admits only the job's account`;
  return { reason: 'UserOverridden', message };
}

async function asAccount({ init }: Candidate, tables: AccountTables, wanted: Identity): Promise<ChosenIdentity> {
  const account = { ...wanted, ...accountIds() };
  await nameAccount(init, tables.passwd, account);
  return { ...account, warning: overrideWarning(wanted, account) };
}

/** A script may make its user first, and the image then lacks it. */
function knownIdentity(tables: AccountTables, user: string): Identity | undefined {
  try {
    return identityOfUser(tables, parseUser(user));
  } catch {
    return undefined;
  }
}

async function withOneUser(candidate: Candidate, tables: AccountTables, root: Identity): Promise<ChosenIdentity> {
  const { init, launch, image, cwd } = candidate;
  const env = { PATH: DEFAULT_PATH, ...parseEnv(image.env ?? []), ...launch.container.env };
  const found = await findStepDown(init, argvOf(launch.container, image), { env, cwd });
  if (!found) return root;
  const { script, user } = found;
  const cause = 'a container cannot change its user without subordinate ids, and this pod has none';
  const identity = user === undefined ? undefined : knownIdentity(tables, user);
  if (!identity) {
    const message = `${script} runs itself again until it has left root, perhaps for ever: ${cause}. Set runAsUser`;
    return { ...root, warning: { reason: 'UserNotChanged', message } };
  }
  const message =
    `The container starts as ${user}, whom ${script} would change to from root: ${cause}. ` +
    'Set runAsUser to choose for yourself';
  return { ...identity, warning: { reason: 'UserOverridden', message } };
}

/** The identity that a kubelet would give a container, unless it could not work here. */
export async function chooseIdentity(context: ApptainerContext, candidate: Candidate): Promise<ChosenIdentity> {
  const tables = await readTables(candidate.init);
  const wanted = identityOfUser(tables, wantedUser(context.pod, candidate.launch.spec, candidate.image.user));
  if (context.needsAccountIds) return asAccount(candidate, tables, wanted);
  if (wanted.uid !== 0) return wanted;
  if (context.settings.mappedRoot === false) return asAccount(candidate, tables, wanted);
  if (canChangeUser(context.namespaces.shared, wanted)) return wanted;
  return withOneUser(candidate, tables, wanted);
}
