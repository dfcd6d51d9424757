-- Gives  `now`: Redis's time in milliseconds, read once for the whole script
--        `SLACK`: how far a broker's idea of that time may be off before the clock counts as having stepped

local time = redis.call('TIME')
return {now = time[1] * 1000 + math.floor(time[2] / 1000), SLACK = 1000}
