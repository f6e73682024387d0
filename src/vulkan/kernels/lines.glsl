// LINES dense lines of LENGTH, whose elements are INNER apart. A team takes one of a line's PARTS.
#include "teams.glsl"

struct LinePart {
  Index line, part;
  Index start;       ///< Of the line.
  Index first, end;  ///< Positions along it. There are none for a team that is left over.
};

LinePart own_part() {
  LinePart own;
  own.line = team();
  own.part = peel(own.line, PARTS);
  Index outer = own.line;
  const Index within = peel(outer, INNER);
  own.start = outer * LENGTH * INNER + within;
  own.first = own.part * PART_LENGTH;
  own.end = own.line < LINES ? min(own.first + PART_LENGTH, LENGTH) : Index(0);
  return own;
}
