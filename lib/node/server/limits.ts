/** The fixed bounds on what a caller can make the node hold. docs/security.md states each. */
export const LIMITS = {
  connections: 10_000,
  /** Large, because the command of an exec travels in the request line. */
  requestHeadBytes: 256 * 1024,
  /** For the TLS handshake, and again for the request's head. */
  greetingMs: 10_000,
  /** For all the streams of an exec, or both of a forwarded connection, to be opened. */
  streamCreationMs: 30_000,
  /** Of silence, for the caller to hang up once all is sent. kubectl pings twice as often while it is still reading. */
  lingerMs: 10_000,
  /** For a command or port to use up its input, after a WebSocket that has no half-close was closed in good order. */
  lastInputMs: 3000,
  /** A SPDY control frame, and its headers once inflated. */
  controlFrameBytes: 16 * 1024,
  streamsPerConnection: 2048,
  webSocketMessageBytes: 16 * 1024 * 1024,
  resizeMessageBytes: 1024,
} as const;
