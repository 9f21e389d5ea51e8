/** What the runner asks of an agent. The answer has the same `id`, and to `connect` it brings the socket. */
export type AgentOrder =
  | { do: 'makeGateway'; podPid: number }
  | { do: 'assign'; podPid: number; address: string; nameservers: string[] }
  | { do: 'connect'; host: string; port: number; localAddress?: string }
  /** Lets a held SYN through, and brings the accepted socket. */
  | { do: 'admit'; syn: string }
  | { do: 'refuse'; syn: string }
  | { do: 'answer'; server: string; clientPort: number; message: string };

export type AgentNews =
  /** The pod is opening a connection, which `syn` names until it is admitted or refused. */
  | { is: 'syn'; syn: string; address: string; port: number }
  /** DNS messages are in base64. */
  | { is: 'query'; server: string; clientPort: number; message: string };

export type AgentMessage = AgentNews | { is: 'done'; id: number; error?: string };
