import { type OnReadOpts, Socket } from 'node:net';

/** Its pages take memory only once a connection has carried that much at a time. */
const BUFFER_BYTES = 256 * 1024;

/**
 * A TCP socket that, while it is piped to another of its kind, reads into the same buffer again and again. Node
 * otherwise allocates for each read, which costs a relay more than the copying does.
 */
export class RelaySocket extends Socket {
  #target: RelaySocket | undefined;

  /**
   * Takes over the connection of a socket that has read nothing yet. Node has no public way to give `onread` to a
   * socket that it has accepted. Should a release hide the handle, the socket stays as it is, and is only slower.
   */
  static replace(socket: Socket): Socket {
    const inner = socket as Socket & { _handle?: object | null };
    const handle = inner._handle;
    if (!handle || socket.bytesRead > 0 || !socket.readable) return socket;
    inner._handle = null;
    socket.destroy();
    let buffer = Buffer.allocUnsafeSlow(BUFFER_BYTES);
    const onread: OnReadOpts = {
      buffer: () => buffer,
      callback: (length) => {
        const bytes = buffer.subarray(0, length);
        const target = relay.#target;
        if (!target) return relay.push(Buffer.from(bytes));
        const wantsMore = relay.push(bytes);
        const isStillInUse = relay.readableLength > 0 || target.writableLength > 0;
        if (isStillInUse) buffer = Buffer.allocUnsafeSlow(BUFFER_BYTES);
        return wantsMore;
      },
    };
    const options = { handle, onread, allowHalfOpen: true, pauseOnCreate: true };
    const relay: RelaySocket = new RelaySocket(options);
    return relay.on('error', () => undefined);
  }

  override pipe<T extends NodeJS.WritableStream>(target: T, options?: { end?: boolean }): T {
    if (target instanceof RelaySocket) this.#target = target;
    return super.pipe(target, options);
  }
}
