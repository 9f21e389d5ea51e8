import { constants } from 'node:fs';
import type { TerminalSize } from '../../provider/index.js';
import { TIOC } from './abi.js';
import type { SyscallProcess, TerminalEnds } from './syscall-process.js';

const { O_RDWR, O_NOCTTY, O_NONBLOCK } = constants;

/** A terminal, with its path. */
export type Terminal = TerminalEnds & { path: string };

/** Makes a terminal in the /dev that the process sees, so that it is one of the container's own. */
export async function openTerminal(target: SyscallProcess, size?: TerminalSize): Promise<Terminal> {
  const master = await target.open('/dev/ptmx', O_RDWR | O_NOCTTY | O_NONBLOCK);
  await target.call('ioctl', master, TIOC.SPTLCK, Buffer.alloc(4));
  if (size) {
    const winsize = Uint16Array.of(size.rows, size.columns, 0, 0);
    await target.call('ioctl', master, TIOC.SWINSZ, Buffer.from(winsize.buffer));
  }
  const { output } = await target.callForOutput('ioctl', master, TIOC.GPTN, { output: 4 });
  const path = `/dev/pts/${output.readUInt32LE()}`;
  return { master, path, slave: await target.open(path, O_RDWR | O_NOCTTY) };
}

/** Has the process lead a session, on this terminal if there is one. Opened anew, it has its name in this root. */
export async function leadSession(target: SyscallProcess, terminal: Terminal | undefined): Promise<void> {
  await target.call('setsid');
  if (!terminal) return;
  const fd = await target.open(terminal.path, O_RDWR | O_NOCTTY);
  await target.call('ioctl', fd, TIOC.SCTTY, 0);
  await Promise.all([0, 1, 2].map((stream) => target.call('dup3', fd, stream, 0)));
}
