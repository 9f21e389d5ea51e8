import { pipeline } from 'node:stream/promises';
import { MemoryProvider } from 'podferry/testing';

/** A talkative provider that tells its process id, and whose every command is `cat`. */
export default () =>
  Object.assign(new MemoryProvider(), {
    async nodeStatus() {
      console.log('noise from the provider');
      return { capacity: { pid: String(process.pid) } };
    },
    async exec(_pod, _container, _command, { stdin, stdout }) {
      await pipeline(stdin, stdout, { end: false });
      return 7;
    },
  });
