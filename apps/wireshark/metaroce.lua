-- MetaRoCE 1.0 for Wireshark and tshark, from chapter 8 of the specification:
--
--   tshark -X lua_script:metaroce.lua -r braid.pcap -Y 'metaroce.retransmission == 1'

local metaroce = Proto("metaroce", "MetaRoCE")

local DEFAULT_PORT = 2766
local BASE_BYTES, MCRC_BYTES, VECTOR_BYTES = 12, 4, 32
local SELECTIVE, HRNR, BRNR, FLOW_UNSUPPORTED = 0x01, 0x20, 0x40, 0x60

metaroce.prefs.port = Pref.uint("UDP port", DEFAULT_PORT, "braidd's udp_port")
metaroce.prefs.check_mcrc = Pref.bool("Check the mCRC", true, "Large captures open faster without")

-- Each opcode's name, and the headers that follow the base header (table 8.1).
local opcodes = {
  [0xc0] = {"Send", "data"},
  [0xc1] = {"Send Last with Immediate", "data", "immediate"},
  [0xc2] = {"Write Last with Immediate", "data", "remote", "immediate"},
  [0xc3] = {"Send Last with Invalidate", "data", "invalidate"},
  [0xc4] = {"Send Last", "data"},
  [0xc6] = {"Write", "data", "remote"},
  [0xc7] = {"Write with Immediate", "data", "remote"},
  [0xcc] = {"Read", "data", "remote"},
  [0xcd] = {"Read with Immediate", "data", "remote", "immediate"},
  [0xcf] = {"Read Response", "data"},
  [0xd0] = {"RNR-Cancel", "rnr_cancel"},
  [0xd1] = {"Acknowledgment", "ack"},
  [0xd2] = {"Atomic Response", "data", "original"},
  [0xd4] = {"Fetch and Add", "data", "atomic"},
  [0xd5] = {"Compare and Swap", "data", "atomic"},
  [0xde] = {"Reliable Control", "data", "control"},
  [0xdf] = {"Unreliable Control", "control"},
}

local opcode_names = {}
for code, layout in pairs(opcodes) do opcode_names[code] = layout[1] end

local statuses = {
  [0x00] = "In order",
  [SELECTIVE] = "Selective",
  [FLOW_UNSUPPORTED] = "NAK, flow unsupported",
  [0x61] = "NAK, invalid request",
  [0x62] = "NAK, access error",
  [0x63] = "NAK, operational error",
}
for code = 0, 31 do
  local microseconds = code == 0 and 0 or 5 * bit.lshift(1, math.min(code, 15))
  statuses[HRNR + code] = ("HRNR, back off %d us"):format(microseconds)
  statuses[BRNR + code] = ("BRNR, back off %d us"):format(microseconds)
end

local control_types = {[0] = "Echo request", [1] = "Echo response"}
local echo_states = {
  [0] = "No error",
  [1] = "Unknown QP",
  [3] = "Unknown tag",
  [4] = "Foreign source",
  [5] = "Foreign destination",
  [6] = "Flow unsupported",
}

local fields = {}
local function define(kind, name, label, ...)
  fields[name] = ProtoField[kind]("metaroce." .. name, label, ...)
end

define("uint8", "opcode", "Opcode", base.HEX, opcode_names)
define("uint16", "version", "Version", base.DEC, nil, 0xf000)
define("uint16", "flow", "Flow", base.DEC, nil, 0x0fff)
define("uint32", "destination_qp", "Destination QP", base.HEX)
define("uint32", "source_qp", "Source QP", base.HEX)
define("uint16", "fsn", "FSN")
define("uint16", "una", "UNA")
define("uint8", "tag", "Tag")
define("bool", "ack_request", "Acknowledgment requested", 8, nil, 0x80)
define("bool", "retransmission", "Retransmission", 8, nil, 0x40)
define("bool", "timeout", "After a timeout", 8, nil, 0x20)
define("uint8", "padding", "Padding", base.DEC, nil, 0x0f)
define("uint16", "posn", "POSN")
define("uint16", "csn", "CSN")
define("uint16", "msn", "MSN")
define("uint32", "desired_gbps", "Desired rate (Gb/s)")
define("uint32", "timestamp", "Timestamp (ns)")
define("uint64", "address", "Address", base.HEX)
define("uint32", "rkey", "Remote key", base.HEX)
define("uint32", "length", "Message length")
define("bytes", "immediate", "Immediate data")
define("uint32", "invalidated_rkey", "Key to invalidate", base.HEX)
define("uint64", "operand", "Value to add or swap in")
define("uint64", "compare", "Value to compare")
define("uint64", "original", "Value found")
define("uint8", "ce_count", "Congestion marks", base.DEC, nil, 0x0f)
define("uint16", "cumulative_fsn", "Cumulative FSN")
define("uint16", "max_fsn", "Max FSN")
define("uint8", "status", "Status", base.HEX, statuses)
define("uint16", "cdmsn", "CDMSN")
define("uint16", "active_ports", "Active ports", base.HEX)
define("uint16", "permitted_gbps", "Permitted rate (Gb/s)")
define("uint32", "echoed_timestamp", "Echoed timestamp (ns)")
define("string", "received", "FSNs received")
define("string", "refused", "FSNs refused")
define("uint8", "flows_available", "Flows available")
define("uint16", "posted_csn", "Posted CSN")
define("uint16", "control_type", "Control type", base.DEC, control_types)
define("uint16", "identifier", "Identifier")
define("uint8", "echo_state", "State", base.DEC, echo_states)
define("uint16", "flow_count", "Flows supported")
define("bytes", "payload", "Payload")
define("uint32", "mcrc", "mCRC", base.HEX)
metaroce.fields = fields

local function fault(name, text, group)
  return ProtoExpert.new("metaroce." .. name, text, group, expert.severity.ERROR)
end

local faults = {
  bad_mcrc = fault("bad_mcrc", "Wrong mCRC", expert.group.CHECKSUM),
  too_short = fault("too_short", "Shorter than its headers", expert.group.MALFORMED),
  unknown = fault("unknown", "Reserved opcode or version", expert.group.PROTOCOL),
}
metaroce.experts = faults

-- A header is a list of {width in bytes, the fields in those bytes...}.
local headers = {
  base = {{1, "opcode"}, {1}, {2, "version", "flow"}, {4, "destination_qp"}, {4, "source_qp"}},
  data = {{2, "fsn"}, {2, "una"}, {1, "tag"}, {1, "ack_request", "retransmission", "timeout", "padding"},
          {2, "posn"}, {2, "csn"}, {2, "msn"}, {4, "desired_gbps"}, {4, "timestamp"}},
  remote = {{8, "address"}, {4, "rkey"}, {4, "length"}},
  immediate = {{4, "immediate"}},
  invalidate = {{4, "invalidated_rkey"}},
  atomic = {{8, "address"}, {4, "rkey"}, {8, "operand"}, {8, "compare"}},
  original = {{8, "original"}},
  ack = {{1, "ce_count"}, {1, "tag"}, {2, "cumulative_fsn"}, {2, "max_fsn"}, {1, "status"}, {1}, {2, "cdmsn"},
         {2, "active_ports"}, {2}, {2, "permitted_gbps"}, {4, "echoed_timestamp"}},
  rnr_cancel = {{1, "flows_available"}, {1, "tag"}, {2, "posted_csn"}, {2}, {2, "permitted_gbps"}},
  control = {{2, "control_type"}, {2, "identifier"}, {4, "timestamp"}},
  echo = {{1, "tag"}, {1, "echo_state"}, {2, "flow_count"}, {2}, {2, "active_ports"}},
}

local crc_table = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) == 1 and 0xedb88320 or 0) end
  crc_table[byte] = crc
end

local function crc32(bytes)
  local crc = 0xffffffff
  for i = 1, #bytes do
    crc = bit.bxor(bit.rshift(crc, 8), crc_table[bit.band(bit.bxor(crc, bytes:byte(i)), 0xff)])
  end
  return bit.tobit(bit.bnot(crc))
end

-- `packet` has the buffer, its tree, the offset reached, where the body ends, and the values seen.
-- False when the body ends first.
local function take_header(packet, header)
  for _, piece in ipairs(header) do
    local width = piece[1]
    if packet.offset + width > packet.body_end then return false end
    local range = packet.buffer(packet.offset, width)
    for i = 2, #piece do
      local name = piece[i]
      -- This NAK has the number of flows where the rate would be.
      if name == "permitted_gbps" and packet.seen.status == FLOW_UNSUPPORTED then name = "flow_count" end
      packet.tree:add(fields[name], range)
      if width <= 4 then packet.seen[name] = range:uint() end
    end
    packet.offset = packet.offset + width
  end
  return true
end

-- Shown as runs of FSNs. Bit 0 of the first word is the FSN after the cumulative one.
local function take_vector(packet, name)
  local words = math.floor(math.min(VECTOR_BYTES, packet.body_end - packet.offset) / 4)
  if words == 0 then return end
  local range = packet.buffer(packet.offset, 4 * words)
  local function fsn(index) return (packet.seen.cumulative_fsn + 1 + index) % 0x10000 end
  local runs, first = {}, nil
  for index = 0, 32 * words do
    local word = index < 32 * words and range(4 * math.floor(index / 32), 4):uint() or 0
    if bit.band(bit.rshift(word, index % 32), 1) == 1 then
      first = first or index
    elseif first then
      runs[#runs + 1] = first == index - 1 and fsn(first) or fsn(first) .. "-" .. fsn(index - 1)
      first = nil
    end
  end
  packet.tree:add(fields[name], range, table.concat(runs, " "))
  packet.offset = packet.offset + range:len()
end

local function take_body(packet, layout)
  local seen = packet.seen
  for i = 2, #layout do
    if not take_header(packet, headers[layout[i]]) then return false end
  end
  if not seen.fsn and control_types[seen.control_type] and not take_header(packet, headers.echo) then
    return false
  end
  local is_brnr = seen.status and bit.band(seen.status, 0xe0) == BRNR
  if is_brnr or seen.status == SELECTIVE then take_vector(packet, "received") end
  if is_brnr then take_vector(packet, "refused") end

  local payload = packet.body_end - packet.offset - bit.band(seen.padding or 0, 0x0f)
  if payload > 0 then packet.tree:add(fields.payload, packet.buffer(packet.offset, payload)) end
  return payload >= 0
end

local function summary(name, seen)
  local text = ("%s, QP 0x%x to 0x%x, flow %d"):format(control_types[seen.control_type] or name,
    seen.source_qp, seen.destination_qp, bit.band(seen.flow, 0x0fff))
  if seen.msn then
    local again = bit.band(seen.retransmission, 0x40) ~= 0 and " (retransmission)" or ""
    return ("%s, FSN %d, MSN %d, POSN %d%s"):format(text, seen.fsn, seen.msn, seen.posn, again)
  elseif seen.status then
    return ("%s, FSN %d: %s"):format(text, seen.cumulative_fsn, statuses[seen.status] or "reserved status")
  end
  return text
end

local function take_mcrc(packet)
  local range = packet.buffer(packet.body_end, MCRC_BYTES)
  local item = packet.tree:add_le(fields.mcrc, range)
  if metaroce.prefs.check_mcrc and crc32(packet.buffer:raw(0, packet.body_end)) ~= range:le_int() then
    item:add_proto_expert_info(faults.bad_mcrc)
  end
end

function metaroce.dissector(buffer, info, root)
  -- Carried directly by Ethernet, a packet has no port and no mCRC.
  local mcrc_bytes = info.port_type == 0 and 0 or MCRC_BYTES
  if buffer:len() == 0 or bit.band(buffer(0, 1):uint(), 0xe0) ~= 0xc0 then return 0 end
  info.cols.protocol = "MetaRoCE"
  -- A capture with a short snap length has the headers, and no mCRC.
  local whole = buffer:len() == buffer:reported_len()
  local packet = {buffer = buffer, tree = root:add(metaroce, buffer()), offset = 0, seen = {},
                  body_end = math.min(buffer:len(), buffer:reported_len() - mcrc_bytes)}
  local complete = take_header(packet, headers.base)
  local layout = complete and packet.seen.version < 0x1000 and opcodes[packet.seen.opcode]
  if layout then
    complete = take_body(packet, layout)
    info.cols.info = summary(layout[1], packet.seen)
  elseif complete then
    packet.tree:add_proto_expert_info(faults.unknown)
  end
  if whole and not complete then packet.tree:add_proto_expert_info(faults.too_short) end
  if whole and mcrc_bytes > 0 and packet.body_end >= BASE_BYTES then take_mcrc(packet) end
  return buffer:len()
end

DissectorTable.get("ethertype"):add(0x88b6, metaroce)

local udp_ports, registered_port = DissectorTable.get("udp.port"), DEFAULT_PORT
udp_ports:add(registered_port, metaroce)

function metaroce.prefs_changed()
  udp_ports:remove(registered_port, metaroce)
  registered_port = metaroce.prefs.port
  udp_ports:add(registered_port, metaroce)
end
